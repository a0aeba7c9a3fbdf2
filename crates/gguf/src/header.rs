//! Parses and checks all that precedes one file's tensor data.

use std::fs::File;
use std::io::{Read, Seek};

use crate::input::Input;
use crate::layout::{self, MAGIC};
use crate::value::Stored;
use crate::{DataType, Fault, Metadata, TensorInfo, Value, limits};

pub(crate) struct Header {
    pub version: u32,
    pub metadata: Metadata,
    pub tensors: Vec<Placed>,
}

/// A tensor and where its bytes lie.
pub(crate) struct Placed {
    pub info: TensorInfo,
    pub offset: u64,
    pub len: usize,
}

impl Header {
    /// Reads a header. Its tensors' offsets count from the file's start, and their data lies within it.
    pub fn read(mut file: &File) -> Result<Self, Fault> {
        let size = file.metadata()?.len();
        let mut start = Vec::new();
        file.take(256).read_to_end(&mut start)?;
        if start.is_empty() || !MAGIC.starts_with(&start[..start.len().min(MAGIC.len())]) {
            return Err(Fault::NotGguf(identify(&start)));
        }
        file.rewind()?;

        let input = &mut Input::new(file, size);
        input.fixed::<4>()?;
        let version = match u32::read(input)? {
            version @ 2..=3 => version,
            1 => return Err(Fault::Version1),
            version if (1..=3).contains(&version.swap_bytes()) => return Err(Fault::BigEndian),
            version => return Err(Fault::Version(version)),
        };
        let (tensor_count, key_count) = (u64::read(input)?, u64::read(input)?);
        layout::check_counts(tensor_count, key_count)?;
        let metadata = read_metadata(input, key_count)?;
        let alignment = layout::alignment(&metadata)?;

        let mut tensors = Vec::new();
        for number in 1..=tensor_count {
            let name =
                read_name(input).map_err(|f| f.within(format!("tensor {number} of {tensor_count}")))?;
            tensors.push(read_tensor(input, &name, alignment).map_err(|fault| fault.in_tensor(&name))?);
        }
        place(&mut tensors, input.position().next_multiple_of(alignment), size)?;
        Ok(Self { version, metadata, tensors })
    }
}

/// Names the files that are often mistaken for a model, from their first bytes.
fn identify(start: &[u8]) -> &'static str {
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    match start {
        [] => "it is empty; download or copy it again",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            "it is a safetensors file; give its checkpoint's folder instead"
        }
        [b'P', b'K', 3, 4, ..] => "it is a zip archive, such as a PyTorch checkpoint",
        [b'l' | b'f', b'm', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => {
            "it is in the obsolete GGML format; use a GGUF file of this model"
        }
        _ if text.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer; run `git lfs pull` to fetch the real file"
        }
        _ if text.starts_with(b"<") => "it is an HTML page; download the file itself, not the page about it",
        _ => "it does not start with \"GGUF\"",
    }
}

fn read_name(input: &mut Input) -> Result<String, Fault> {
    let len = u64::read(input)?;
    layout::check_name(len, limits::NAME_BYTES)?;
    String::from_utf8(input.bytes(len)?).or(Err(Fault::NameNotUtf8))
}

fn read_metadata(input: &mut Input, count: u64) -> Result<Metadata, Fault> {
    let mut metadata = Metadata::default();
    for number in 1..=count {
        let key = read_name(input).map_err(|fault| fault.within(format!("key {number} of {count}")))?;
        if metadata.value(&key).is_some() {
            return Err(Fault::DuplicateKey(key));
        }
        let value = Value::read(input).map_err(|fault| fault.in_key(&key))?;
        metadata.insert(key, value);
    }
    Ok(metadata)
}

fn read_tensor(input: &mut Input, name: &str, alignment: u64) -> Result<Placed, Fault> {
    let dimensions = u32::read(input)?.into();
    layout::check_dimensions(dimensions)?;
    let mut shape =
        input.list(dimensions, 8, |input| u64::read(input)?.try_into().or(Err(Fault::Overflow)))?;
    if shape.is_empty() {
        shape.push(1);
    }
    let info = TensorInfo { name: name.to_owned(), data_type: DataType::from_id(u32::read(input)?)?, shape };
    let (len, offset) = (info.byte_len()?, u64::read(input)?);
    if !offset.is_multiple_of(alignment) {
        return Err(Fault::Misaligned { offset, alignment });
    }
    Ok(Placed { info, offset, len })
}

/// Makes offsets absolute, and requires that the tensors lie apart and within the file.
fn place(tensors: &mut [Placed], data_start: u64, size: u64) -> Result<(), Fault> {
    for tensor in &mut *tensors {
        tensor.offset = tensor.offset.saturating_add(data_start);
    }
    let end = |tensor: &Placed| tensor.offset.saturating_add(tensor.len as u64);
    let mut in_order: Vec<&Placed> = tensors.iter().collect();
    in_order.sort_by_key(|tensor| tensor.offset);
    if let Some(last) = tensors.iter().max_by_key(|tensor| end(tensor)).filter(|last| end(last) > size) {
        return Err(Fault::Cut { size, needed: end(last) }.in_tensor(&last.info.name));
    }
    match in_order.windows(2).find(|pair| end(pair[0]) > pair[1].offset) {
        Some(pair) => Err(Fault::Overlap(pair[0].info.name.clone(), pair[1].info.name.clone())),
        None => Ok(()),
    }
}
