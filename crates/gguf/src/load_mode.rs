use std::fmt;
use std::str::FromStr;

use crate::Error;

/// How tensor data is reached: llama.cpp's `--load-mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum LoadMode {
    /// Map the file where that works, and otherwise read it.
    #[default]
    Auto,
    /// Read the file, and never map it.
    None,
    /// Map the file.
    Mmap,
    /// Read the file, and keep the weights from being swapped out.
    Mlock,
    /// Map the file, and keep the weights from being swapped out.
    MmapMlock,
    /// Read the file past the page cache, where the file system allows that.
    Dio,
}

impl LoadMode {
    /// Every mode.
    pub const ALL: [Self; 6] = [Self::Auto, Self::None, Self::Mmap, Self::Mlock, Self::MmapMlock, Self::Dio];

    /// The mode's spelling on a command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::None => "none",
            Self::Mmap => "mmap",
            Self::Mlock => "mlock",
            Self::MmapMlock => "mmap+mlock",
            Self::Dio => "dio",
        }
    }

    /// Whether whoever holds the weights should lock them in memory.
    pub const fn locks(self) -> bool {
        matches!(self, Self::Mlock | Self::MmapMlock)
    }
}

impl fmt::Display for LoadMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for LoadMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| Error::UnknownLoadMode(text.to_owned()))
    }
}
