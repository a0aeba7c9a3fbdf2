use std::fs::File;
use std::io::{BufReader, Read};

use crate::{Fault, limits};

/// A cursor over a file's header that allocates only for bytes that the file really has.
pub(crate) struct Input<'a> {
    reader: BufReader<&'a File>,
    position: u64,
    size: u64,
}

impl<'a> Input<'a> {
    pub fn new(file: &'a File, size: u64) -> Self {
        Self { reader: BufReader::with_capacity(64 << 10, file), position: 0, size }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Requires room for `bytes` more, both in the file and under the header's limit.
    fn expect(&self, bytes: u64) -> Result<(), Fault> {
        let needed = self.position.saturating_add(bytes);
        limits::check("header's size in bytes", needed, limits::HEADER_BYTES)?;
        if needed > self.size { Err(Fault::Cut { size: self.size, needed }) } else { Ok(()) }
    }

    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        self.expect(N as u64)?;
        let mut bytes = [0; N];
        self.reader.read_exact(&mut bytes)?;
        self.position += N as u64;
        Ok(bytes)
    }

    pub fn bytes(&mut self, len: u64) -> Result<Vec<u8>, Fault> {
        self.expect(len)?;
        let mut bytes = vec![0; len as usize];
        self.reader.read_exact(&mut bytes)?;
        self.position += len;
        Ok(bytes)
    }

    /// Reads `len` items, each of which takes at least `min_bytes`.
    pub fn list<T>(
        &mut self,
        len: u64,
        min_bytes: u64,
        mut read: impl FnMut(&mut Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        self.expect(len.saturating_mul(min_bytes))?;
        (0..len).map(|_| read(self)).collect()
    }
}
