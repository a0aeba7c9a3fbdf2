mod formats;

use std::{
    io::{self, BufWriter, IsTerminal, Write},
    time::Instant,
};

use clap::error::ErrorKind;
use oxherd::{Embedder, Input, Pooling, Totals, gguf::AtomicFile};

use crate::{
    args::{Embed, Format},
    error::Error,
    input::{self, Records},
    npy, signals, terminal,
};

pub fn run(args: &Embed) -> Result<(), Error> {
    let separator = input::unescape(&args.embd_separator)?;
    let mut sources = match &args.prompt[..] {
        [] => vec![Records::open(args.file.as_deref(), &separator)?],
        texts => texts.iter().map(|text| Records::of(text, &separator)).collect(),
    };
    let mut file = args.output.as_ref().map(AtomicFile::create).transpose().map_err(oxherd::Error::from)?;
    if args.format() == Format::Npy && file.is_none() && io::stdout().is_terminal() {
        return Err(Error::usage(
            ErrorKind::MissingRequiredArgument,
            "a .npy file needs a path: add -o FILE",
        ));
    }
    let model = super::open(&args.load)?;
    if let Some(output) = &args.output {
        npy::refuse_inputs(output, model.files().iter().chain(&args.file))?;
    }
    let mut embedder = model.load_embedder(&args.options())?;
    check(args, &embedder)?;
    if args.prompt.is_empty() && args.file.is_none() && io::stdin().is_terminal() {
        terminal::note("Type the inputs, one a line, and end them with Ctrl-D.");
    }

    let start = Instant::now();
    let texts = sources.iter_mut().flatten();
    let totals = match &mut file {
        Some(file) => {
            signals::defer();
            write(args, &mut embedder, texts, file, Error::Output)
        }
        None => write(args, &mut embedder, texts, &mut BufWriter::new(io::stdout().lock()), Error::Stdout),
    }?;
    let seconds = start.elapsed().as_secs_f64();
    file.map(AtomicFile::commit).transpose().map_err(oxherd::Error::from)?;

    let Totals { inputs, tokens, truncated } = totals;
    let counted = |count, what| if count == 0 { String::new() } else { format!("; {what}: {count}") };
    terminal::note(format_args!(
        "inputs: {inputs}, {tokens} tokens in {seconds:.3} s, {:.1} tokens/s{}{}",
        tokens as f64 / seconds,
        counted(truncated, "truncated"),
        counted(sources.iter().map(|source| source.blank).sum(), "blank and skipped"),
    ));
    Ok(())
}

/// Refuses options that make no sense with the pooling, which may be the model's own.
fn check(args: &Embed, embedder: &Embedder) -> Result<(), Error> {
    let pooling = embedder.pooling();
    let conflict = match args.format() {
        _ if args.query.is_some() && pooling != Pooling::Rank => "--query needs rank pooling",
        Format::Ranking => return Ok(embedder.check_ranks()?),
        Format::JsonPlus | Format::Similarity if matches!(pooling, Pooling::None | Pooling::Rank) => {
            "similarities need mean, cls or last pooling"
        }
        _ => return Ok(()),
    };
    Err(Error::usage(ErrorKind::ArgumentConflict, conflict))
}

fn write(
    args: &Embed,
    embedder: &mut Embedder,
    texts: impl Iterator<Item = Result<String, Error>>,
    out: &mut dyn Write,
    failed: fn(io::Error) -> Error,
) -> Result<Totals, Error> {
    let pairs = (embedder.pooling() == Pooling::Rank).then(|| input::unescape(&args.cls_separator));
    let pairs = pairs.transpose()?;
    let inputs = texts.map(|text| {
        let text = text?;
        Ok(match (&args.query, pairs.as_ref().and_then(|separator| text.split_once(separator))) {
            (Some(query), _) => Input::Pair(query.into(), text.into()),
            (None, Some((first, second))) => Input::Pair(first.to_owned().into(), second.to_owned().into()),
            (None, None) => Input::Text(text.into()),
        })
    });
    let mut writer = formats::Writer::new(args.format(), embedder, out, failed)?;
    let totals = embedder.stream(inputs, |result| match signals::check().is_break() {
        true => Err(oxherd::Error::Cancelled.into()),
        false => writer.add(result),
    })?;
    if totals.inputs == 0 {
        return Err(Error::NoInputs);
    }
    writer.finish().map_err(failed)?;
    Ok(totals)
}
