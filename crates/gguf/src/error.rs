use std::io;
use std::path::{Path, PathBuf};

/// Why a file, a key or an option was refused. Text from a file is shown quoted and escaped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("cannot read {}: {fault}", path.display())]
    Read { path: PathBuf, fault: Fault },
    #[error("cannot write {}: {fault}", path.display())]
    Write { path: PathBuf, fault: Fault },
    #[error("tensor {name:?}: {fault}")]
    Tensor { name: String, fault: Fault },
    #[error("the metadata key {0:?} is missing")]
    MissingKey(String),
    #[error("the metadata key {key:?} holds {found}, where {wanted} is expected")]
    WrongType { key: String, found: String, wanted: String },
    #[error("the metadata key {key:?} holds {found} values, but the model has {layers} layers")]
    LayerCount { key: String, found: usize, layers: usize },
    #[error("the model has {0} layers, past the limit of {limit}", limit = crate::limits::LAYERS)]
    TooManyLayers(usize),
    #[error("bad override {text:?}: {reason}")]
    BadOverride { text: String, reason: &'static str },
    #[error("the override of {key:?} has type {given}, but the model's value has type {found}")]
    OverrideConflict { key: String, given: &'static str, found: String },
    #[error("{value} does not fit the key {key:?}, whose type is {kind}")]
    OutOfRange { key: String, value: String, kind: String },
    #[error("the key {0:?} describes a shard, and is set by splitting")]
    ShardKey(String),
    #[error("unknown load mode {0:?}: expected auto, none, mmap, mlock, mmap+mlock or dio")]
    UnknownLoadMode(String),
}

/// What is wrong with one file or tensor.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Fault {
    #[error("{0}")]
    Io(io::Error),
    #[error("{0}")]
    Quant(oxherd_quant::Error),
    #[error("{0}")]
    Metadata(Box<Error>),
    #[error("{place}: {fault}")]
    Within { place: String, fault: Box<Fault> },
    #[error("not a GGUF file: {0}")]
    NotGguf(&'static str),
    #[error("it is a big-endian GGUF file: use a little-endian one, or convert it with gguf-convert-endian")]
    BigEndian,
    #[error("GGUF version 1 is obsolete: use a newer file of this model")]
    Version1,
    #[error("unknown GGUF version {0}: only versions 2 and 3 are supported")]
    Version(u32),
    #[error(
        "the file is cut short or damaged: it has {size} bytes, but needs at least {needed}; \
         download or copy it again"
    )]
    Cut { size: u64, needed: u64 },
    #[error("the {what} is {found}, past the limit of {limit}")]
    Limit { what: &'static str, found: u64, limit: u64 },
    #[error("the name is empty")]
    EmptyName,
    #[error("the name is not UTF-8")]
    NameNotUtf8,
    #[error("unknown value type {0}")]
    ValueType(u32),
    #[error("a boolean is stored as {0}, not as 0 or 1")]
    Boolean(u8),
    #[error("duplicate key {0:?}")]
    DuplicateKey(String),
    #[error("duplicate tensor {0:?}")]
    DuplicateTensor(String),
    #[error("general.alignment must be a u32 and a power of two, not {0}")]
    Alignment(String),
    #[error("its shape {0:?} has a zero dimension")]
    ZeroDimension(Vec<usize>),
    #[error("its size overflows")]
    Overflow,
    #[error("its offset {offset} is not a multiple of the alignment, {alignment}")]
    Misaligned { offset: u64, alignment: u64 },
    #[error("tensors {0:?} and {1:?} overlap")]
    Overlap(String, String),
    #[error("it is shard {number} of {count} of a split model: open the first, {}", first.display())]
    LaterShard { number: u64, count: u64, first: PathBuf },
    #[error(
        "it is shard {number} of {count} of a split model, so its name must end in \
         -{number:05}-of-{count:05}.gguf, with the other shards beside it"
    )]
    ShardName { number: u64, count: u64 },
    #[error("shard {number} of {count} is missing: put every shard in one folder")]
    MissingShard { number: u64, count: u64 },
    #[error(
        "it should be shard {} of {}, but holds shard {} of {}: the shards are misnumbered or from \
         different models", expected.0, expected.1, found.0, found.1
    )]
    WrongShard { expected: (u64, u64), found: (u64, u64) },
    #[error("it counts {declared} tensors in all, not {found}: the shards are from different models")]
    ShardTensors { declared: u64, found: u64 },
    #[error("the data goes on past the last tensor")]
    ExtraData,
    #[error("its last {0} bytes were never supplied")]
    MissingData(u64),
    #[error("an earlier write failed")]
    EarlierFailure,
}

impl Fault {
    pub(crate) fn in_key(self, key: &str) -> Self {
        self.within(format!("key {key:?}"))
    }

    pub(crate) fn in_tensor(self, name: &str) -> Self {
        self.within(format!("tensor {name:?}"))
    }

    pub(crate) fn within(self, place: String) -> Self {
        Self::Within { place, fault: Box::new(self) }
    }

    pub(crate) fn reading(self, path: &Path) -> Error {
        Error::Read { path: path.to_owned(), fault: self }
    }

    pub(crate) fn writing(self, path: &Path) -> Error {
        Error::Write { path: path.to_owned(), fault: self }
    }
}

// Not `#[from]`, which would also make each a source, and so print it twice in a chain of causes.
impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<oxherd_quant::Error> for Fault {
    fn from(error: oxherd_quant::Error) -> Self {
        Self::Quant(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Metadata(Box::new(error))
    }
}
