use crate::DataType;

/// Why a type could not be named, or its data could not be converted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("unknown tensor type {0}: the file is damaged, or needs a newer Oxherd")]
    UnknownId(u32),
    #[error("tensor type {name} has been retired from GGUF: use a {instead} file of this model instead")]
    Retired { name: &'static str, instead: DataType },
    #[error("unknown tensor type {0:?}: expected a name such as F16, Q8_0 or Q4_K")]
    UnknownName(String),
    #[error("{len} values do not fill whole {data_type} blocks of {}", data_type.block_len())]
    PartialRow { data_type: DataType, len: usize },
    #[error("{bytes} bytes do not fill whole {data_type} blocks of {} bytes", data_type.block_bytes())]
    PartialBlock { data_type: DataType, bytes: usize },
    #[error("the size of {len} {data_type} values overflows")]
    Overflow { data_type: DataType, len: usize },
    #[error("{len} {data_type} values take {expected} bytes, not {found}")]
    Length { data_type: DataType, len: usize, expected: usize, found: usize },
    #[error("{0} data is not supported: use one of {list}", list = names(DataType::can_decode))]
    CannotDecode(DataType),
    #[error("writing {0} data is not supported: use one of {list}", list = names(DataType::can_encode))]
    CannotEncode(DataType),
    #[error("the value {value:e} cannot be stored as {data_type}: use BF16 or F32")]
    OutOfRange { data_type: DataType, value: f32 },
    #[error("{len} values do not fill whole rows of the importance matrix's {columns} columns")]
    ImportanceLength { len: usize, columns: usize },
    #[error("column {column} has the importance {weight}: expected a finite number, zero or more")]
    Importance { column: usize, weight: f32 },
    #[error(
        "{data_type} {} {block} is NaN or infinite",
        if data_type.block_len() == 1 { "value" } else { "scale of block" }
    )]
    NotFinite { data_type: DataType, block: usize },
}

fn names(wanted: fn(DataType) -> bool) -> String {
    let names: Vec<_> = DataType::ALL.into_iter().filter(|&t| wanted(t)).map(DataType::name).collect();
    names.join(", ")
}
