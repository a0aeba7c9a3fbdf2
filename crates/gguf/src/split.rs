//! How a model is cut into shards, and what they are called.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use crate::{Error, Fault, TensorInfo, limits};

pub(crate) const INDEX_KEY: &str = "split.no";
pub(crate) const COUNT_KEY: &str = "split.count";
pub(crate) const TENSORS_KEY: &str = "split.tensors.count";
pub(crate) const KEYS: [&str; 3] = [INDEX_KEY, COUNT_KEY, TENSORS_KEY];

/// How a model's tensors are shared among files. The first file holds the metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "`empty_first` gives the metadata a shard of its own")]
pub enum Split {
    /// One file.
    #[default]
    Whole,
    /// At most this many tensors in a shard.
    Tensors { most: NonZeroUsize, empty_first: bool },
    /// At most this many bytes of tensors in a shard. A larger tensor gets a shard to itself.
    Bytes { most: u64, empty_first: bool },
    /// This many tensors in each shard. The last takes any that are left.
    Counts(Vec<usize>),
}

/// One file of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shard {
    /// Where it is.
    pub path: PathBuf,
    /// How many tensors it holds.
    pub tensors: usize,
    /// Their size, with the usual padding.
    pub bytes: u64,
}

impl Split {
    /// The files that these tensors go to. Shards of `a.gguf`, or of `a`, are `a-00001-of-00003.gguf` and so on.
    pub fn shards(&self, path: &Path, tensors: &[TensorInfo]) -> Result<Vec<Shard>, Error> {
        self.cut(path, tensors).map_err(|fault| fault.writing(path))
    }

    fn cut(&self, path: &Path, tensors: &[TensorInfo]) -> Result<Vec<Shard>, Fault> {
        let empty = Shard { path: path.to_owned(), tensors: 0, bytes: 0 };
        let (mut shards, mut last) = (Vec::new(), empty.clone());
        if let Self::Tensors { empty_first: true, .. } | Self::Bytes { empty_first: true, .. } = self {
            shards.push(empty.clone());
        }
        for tensor in tensors {
            let len = tensor.byte_len().map_err(|fault| fault.in_tensor(&tensor.name))? as u64;
            let bytes = len.checked_next_multiple_of(32).ok_or(Fault::Overflow)?;
            while self.is_full(&last, shards.len(), bytes) {
                shards.push(std::mem::replace(&mut last, empty.clone()));
            }
            last.tensors += 1;
            last.bytes = last.bytes.checked_add(bytes).ok_or(Fault::Overflow)?;
        }
        shards.push(last);
        let count = shards.len() as u64;
        limits::check("number of shards", count, limits::SHARDS)?;
        if *self != Self::Whole {
            let is_gguf = path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("gguf"));
            let stem = if is_gguf { path.with_extension("") } else { path.to_owned() };
            for (shard, number) in shards.iter_mut().zip(1..) {
                shard.path.clone_from(&stem);
                shard.path.as_mut_os_string().push(suffix(number, count));
            }
        }
        Ok(shards)
    }

    /// Whether the shard at `index` has no room for a tensor of `bytes`.
    fn is_full(&self, shard: &Shard, index: usize, bytes: u64) -> bool {
        match self {
            Self::Whole => false,
            Self::Tensors { most, .. } => shard.tensors == most.get(),
            Self::Bytes { most, .. } => shard.tensors > 0 && shard.bytes.saturating_add(bytes) > *most,
            Self::Counts(counts) => index + 1 < counts.len() && shard.tensors == counts[index],
        }
    }
}

/// How the name of a shard ends.
pub(crate) fn suffix(number: u64, count: u64) -> String {
    format!("-{number:05}-of-{count:05}.gguf")
}
