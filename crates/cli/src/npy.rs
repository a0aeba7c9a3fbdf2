//! NumPy files.

use std::path::{Path, PathBuf};

use same_file::{Handle, is_same_file};

use crate::error::Error;

/// The start of a file, version 1.0, that holds a matrix of f32.
pub fn header(rows: usize, columns: usize) -> Vec<u8> {
    const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
    // With the magic and this length's own two bytes, the data starts at a multiple of 64.
    const LENGTH: u16 = 118;
    let order = if cfg!(target_endian = "little") { '<' } else { '>' };
    let fields = format!("{{'descr': '{order}f4', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    let text = format!("{fields:width$}\n", width = usize::from(LENGTH) - 1);
    [MAGIC, &LENGTH.to_le_bytes(), text.as_bytes()].concat()
}

/// Refuses an output path that leads to one of the files that are being read.
pub fn refuse_inputs<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<(), Error> {
    let is_piped_in = output.is_file()
        && Handle::stdin()
            .ok()
            .is_some_and(|input| Handle::from_path(output).is_ok_and(|output| input == output));
    match is_piped_in || inputs.into_iter().any(|input| is_same_file(input, output).unwrap_or(false)) {
        true => Err(Error::OutputIsInput(output.to_owned())),
        false => Ok(()),
    }
}
