//! The older form, all in little-endian 32-bit numbers.
//!
//! After the number of entries, each has a name, a number of chunks, and each column's mean square times that
//! number. Newer files end with the number of chunks in all and the text's name. Lists start with their length.

use std::{io::Write, path::Path};

use oxherd_gguf::{AtomicFile, TensorData};

use super::{Importance, Sums, bytes, floats};
use crate::Error;

/// The form does not say how long its chunks were. This is llama.cpp's default.
const CHUNK_LENGTH: u32 = 512;
/// The most bytes in the name of a tensor or a text.
const MAX_NAME: usize = 1 << 16;

struct Reader<'a> {
    file: &'a TensorData,
    offset: usize,
}

impl Reader<'_> {
    fn left(&self) -> usize {
        self.file.len() - self.offset
    }

    fn take(&mut self, len: usize, what: &str) -> Result<Vec<u8>, String> {
        if len > self.left() {
            return Err(format!("it is not GGUF, and as a .dat file it ends within {what}"));
        }
        let mut bytes = vec![0; len];
        self.file.read_at(self.offset, &mut bytes).map_err(|error| error.to_string())?;
        self.offset += len;
        Ok(bytes)
    }

    fn count(&mut self, what: &str, max: usize) -> Result<usize, String> {
        let count = i32::from_le_bytes(self.take(4, what)?.as_chunks().0[0]);
        let valid = usize::try_from(count).ok().filter(|&count| count <= max);
        valid.ok_or_else(|| format!("it is not GGUF, and as a .dat file it gives {count} for {what}"))
    }

    fn name(&mut self) -> Result<String, String> {
        let len = self.count("the length of a name", MAX_NAME)?;
        Ok(String::from_utf8_lossy(&self.take(len, "a name")?).into_owned())
    }
}

pub fn read(file: &TensorData) -> Result<Importance, String> {
    let (mut file, mut importance) = (Reader { file, offset: 0 }, Importance::new(0, CHUNK_LENGTH));
    for _ in 0..file.count("the number of entries", usize::MAX)? {
        let name = file.name()?;
        // With no count, the values are means already.
        let chunks = file.count("a number of chunks", usize::MAX)?.max(1) as u64;
        let len = file.count("a number of columns", usize::MAX / 4)?;
        let mut squares = floats(&file.take(4 * len, &format!("the values of {name:?}"))?);
        squares.iter_mut().for_each(|sum| *sum *= CHUNK_LENGTH as f32);
        importance.insert(&name, Sums { squares, counts: vec![chunks * u64::from(CHUNK_LENGTH)] })?;
    }
    if importance.sums.is_empty() {
        return Err("it has no entries".to_owned());
    }
    if file.left() > 0 {
        importance.chunks = file.count("the number of chunks", usize::MAX)? as u32;
        importance.datasets.extend(Some(file.name()?).filter(|name| !name.is_empty()));
    }
    match file.left() {
        0 => Ok(importance),
        left => Err(format!("it is not GGUF, and as a .dat file it has {left} bytes after its end")),
    }
}

pub fn write(importance: &Importance, path: &Path) -> Result<(), Error> {
    let number = |number: u64| i32::try_from(number).unwrap_or(i32::MAX).to_le_bytes().to_vec();
    let name = |name: &str| [number(name.len() as u64), name.into()].concat();
    let mut file = AtomicFile::create(path)?;
    let mut put = |parts: &[Vec<u8>]| file.write_all(&parts.concat()).map_err(Error::Write);
    put(&[number(importance.sums.len() as u64)])?;
    for (tensor, sums) in importance.iter() {
        let rows = sums.counts.iter().copied().fold(1, u64::max);
        let chunks = rows.div_ceil(importance.chunk_length.max(1).into()).min(i32::MAX as u64);
        let values = bytes(sums.means().into_iter().map(|mean| mean * chunks as f32));
        put(&[name(tensor), number(chunks), number(sums.squares.len() as u64), values])?;
    }
    put(&[number(importance.chunks.into()), name(importance.datasets.last().map_or("", String::as_str))])?;
    Ok(file.commit()?)
}
