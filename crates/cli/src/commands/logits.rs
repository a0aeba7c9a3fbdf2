use std::{io::Write, ops::ControlFlow};

use oxherd::{LoadOptions, Model, gguf::AtomicFile};

use crate::{
    args::{Logits, TokenIds},
    error::Error,
    npy, signals,
};

pub fn run(args: &Logits) -> Result<(), Error> {
    let (tokens, decoded) = (ids(&args.tokens)?, args.decoder_tokens.as_ref().map(ids).transpose()?);
    let options = super::load_options(&args.load)?;
    let options = LoadOptions { chunk: args.chunk.unwrap_or(options.chunk), ..options };

    signals::defer();
    let mut file = AtomicFile::create(&args.output).map_err(oxherd::Error::from)?;
    let model = Model::open(args.load.which.source()?, &options)?;
    npy::refuse_inputs(&args.output, model.files())?;
    model.check_tokens(&tokens)?;
    let mut model = model.load_without_text()?;

    let rows = decoded.as_ref().unwrap_or(&tokens).len();
    let mut written = file.write_all(&npy::header(rows, model.info().vocabulary));
    let receive = |rows: &[f32]| {
        if written.is_ok() {
            written = file.write_all(bytemuck::cast_slice(rows));
        }
        if written.is_ok() { signals::check() } else { ControlFlow::Break(()) }
    };
    let computed = match &decoded {
        Some(decoded) => model.logits_after(&tokens, decoded, receive),
        None => model.logits(&tokens, receive),
    };
    written.and_then(|()| file.flush()).map_err(Error::Output)?;
    computed?;
    Ok(file.commit().map_err(oxherd::Error::from)?)
}

fn ids(given: &TokenIds) -> Result<Vec<u32>, Error> {
    given.0.iter().map(|&id| u32::try_from(id).map_err(|_| Error::TokenId(id))).collect()
}
