//! The choice of instruction set, made at run time.

use std::{fmt, str::FromStr};

use crate::Error;
#[cfg(target_arch = "aarch64")]
use crate::simd::Neon;
#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx2, Avx512};
use crate::simd::{Portable, Simd};

/// An instruction set that the kernels are built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// AVX-512 with VNNI: Ice Lake, Zen 4 and later.
    Avx512,
    /// AVX2 with AVX-VNNI: Alder Lake and later.
    AvxVnni,
    /// AVX2 with FMA and F16C: Haswell, Zen and later.
    Avx2,
    /// NEON with i8mm's matrix product: Graviton 3, Cortex-X2, Apple M2 and later.
    NeonI8mm,
    /// NEON with the dot product: Graviton 2, Cortex-A76, Apple M1 and later.
    Neon,
    /// Plain Rust, for any processor.
    Portable,
}

/// Work that is generic over the instruction set.
pub(crate) trait WithSimd {
    type Output;
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

impl Isa {
    /// Every instruction set, fastest first.
    pub const ALL: [Self; 6] =
        [Self::Avx512, Self::AvxVnni, Self::Avx2, Self::NeonI8mm, Self::Neon, Self::Portable];

    /// The instruction sets that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_available()).collect()
    }

    /// Whether this processor has it.
    pub fn is_available(self) -> bool {
        struct Nothing;
        impl WithSimd for Nothing {
            type Output = ();
            fn run<S: Simd>(self, _: S) {}
        }
        self.dispatch(Nothing).is_some()
    }

    /// Runs the work, if this processor has the instruction set.
    pub(crate) fn dispatch<W: WithSimd>(self, work: W) -> Option<W::Output> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Some(work.run(Avx512::detect()?)),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => Some(work.run(Avx2::<true>::detect()?)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => Some(work.run(Avx2::<false>::detect()?)),
            #[cfg(not(target_arch = "x86_64"))]
            Self::Avx512 | Self::AvxVnni | Self::Avx2 => None,
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm => Some(work.run(Neon::<true>::detect()?)),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => Some(work.run(Neon::<false>::detect()?)),
            #[cfg(not(target_arch = "aarch64"))]
            Self::NeonI8mm | Self::Neon => None,
            Self::Portable => Some(work.run(Portable)),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "avx512",
            Self::AvxVnni => "avx-vnni",
            Self::Avx2 => "avx2",
            Self::NeonI8mm => "neon-i8mm",
            Self::Neon => "neon",
            Self::Portable => "portable",
        }
    }

    pub(crate) fn list(sets: &[Self]) -> String {
        sets.iter().map(|isa| isa.name()).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Isa {
    type Err = Error;

    /// Takes any letter case, with or without dashes and underscores.
    fn from_str(text: &str) -> Result<Self, Error> {
        let bare = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
        let found = Self::ALL.into_iter().find(|isa| bare(isa.name()) == bare(text));
        found.ok_or_else(|| Error::UnknownIsa(text.to_owned()))
    }
}
