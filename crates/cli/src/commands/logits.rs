use std::{io::Write, ops::ControlFlow};

use oxherd::{LoadOptions, Model, gguf::AtomicFile};

use crate::{args::Logits, error::Error, signals};

pub fn run(args: &Logits) -> Result<(), Error> {
    let ids = args.tokens.0.iter().map(|&id| u32::try_from(id).map_err(|_| Error::TokenId(id)));
    let tokens = ids.collect::<Result<Vec<_>, _>>()?;
    let options = super::load_options(&args.load)?;
    let options = LoadOptions { chunk: args.chunk.unwrap_or(options.chunk), ..options };

    signals::defer();
    let mut file = AtomicFile::create(&args.output).map_err(oxherd::Error::from)?;
    let model = Model::open(args.load.which.source()?, &options)?;
    if model.files().iter().any(|input| same_file::is_same_file(input, &args.output).unwrap_or(false)) {
        return Err(Error::OutputIsInput(args.output.clone()));
    }
    model.check_tokens(&tokens)?;
    let mut model = model.load_without_text()?;

    let mut written = file.write_all(&npy_header(tokens.len(), model.info().vocabulary));
    let computed = model.logits(&tokens, |rows| {
        if written.is_ok() {
            written = file.write_all(bytemuck::cast_slice(rows));
        }
        if written.is_ok() { signals::check() } else { ControlFlow::Break(()) }
    });
    written.and_then(|()| file.flush()).map_err(Error::Output)?;
    computed?;
    Ok(file.commit().map_err(oxherd::Error::from)?)
}

/// The start of a NumPy file, version 1.0, that holds a matrix of f32.
fn npy_header(rows: usize, columns: usize) -> Vec<u8> {
    const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
    // With the magic and this length's own two bytes, the data starts at a multiple of 64.
    const LENGTH: u16 = 118;
    let order = if cfg!(target_endian = "little") { '<' } else { '>' };
    let fields = format!("{{'descr': '{order}f4', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    let text = format!("{fields:width$}\n", width = usize::from(LENGTH) - 1);
    [MAGIC, &LENGTH.to_le_bytes(), text.as_bytes()].concat()
}
