//! One function a command.

mod batch;
mod bench;
mod cache;
mod embed;
mod gguf;
mod imatrix;
mod inspect;
mod logits;
mod perplexity;
mod quantize;
mod run;
mod template;

use std::io::Write;

use clap::error::ErrorKind;
use oxherd::{LoadOptions, Model, Source, Text, Unloaded};

use crate::{
    args::{Command, Convert, Generating, Load, Named, Random, Tokenize, Which},
    error::Error,
    input, progress, signals, terminal,
};

pub fn run(command: Command) -> Result<(), Error> {
    match command {
        Command::Run(args) => run::run(&args),
        Command::Batch(args) => batch::run(&args),
        Command::Embed(args) => embed::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Perplexity(args) => perplexity::run(&args),
        Command::Imatrix(args) => imatrix::run(&args),
        Command::Logits(args) => logits::run(&args),
        Command::Tokenize(args) => tokenize(&args),
        Command::Template(args) => template::run(&args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Convert(args) => convert(&args),
        Command::Quantize(args) => quantize::run(&args),
        Command::Gguf(command) => gguf::run(&command),
        Command::Random(args) => random(&args),
        Command::Pull(args) => cache::pull(&args),
        Command::List(args) => cache::list(&args),
        Command::Rm(args) => cache::remove(&args),
    }
}

fn fetch_options(which: &Which) -> LoadOptions {
    LoadOptions { progress: Some(progress::reporter()), ..which.options() }
}

fn compute_options(load: &Load) -> Result<LoadOptions, Error> {
    load.compute.apply(LoadOptions { overrides: load.metadata.overrides(), ..fetch_options(&load.which) })
}

/// For a command that generates nothing.
fn load_options(load: &Load) -> Result<LoadOptions, Error> {
    if load.spec == Some(true) {
        return Err(Error::usage(ErrorKind::InvalidValue, "this command never speculates; leave --spec out"));
    }
    compute_options(load)
}

fn generating_options(args: &Generating) -> Result<LoadOptions, Error> {
    args.apply(compute_options(&args.load)?)
}

fn open(load: &Load) -> Result<Unloaded, Error> {
    Ok(Model::open(load.which.source()?, &load_options(load)?)?)
}

fn named_source(named: &Named) -> Result<Source, oxherd::Error> {
    named.name.as_ref().map_or_else(|| named.which.source(), |name| Ok(name.into()))
}

fn tokenize(args: &Tokenize) -> Result<(), Error> {
    let text = args.prompt.clone().map_or_else(|| input::exact(args.file.as_deref()), Ok)?;
    let options = LoadOptions { overrides: args.metadata.overrides(), ..fetch_options(&args.which) };
    let ids =
        Text::load(args.which.source()?, &options)?.tokenize(&text, !args.no_bos, !args.no_parse_special)?;
    terminal::print(|out| {
        // `write!` would take half as long as tokenizing does.
        let mut digits = itoa::Buffer::new();
        out.write_all(b"[")?;
        for (index, id) in ids.into_iter().enumerate() {
            if index > 0 {
                out.write_all(b", ")?;
            }
            out.write_all(digits.format(id).as_bytes())?;
        }
        out.write_all(b"]\n")
    })
}

fn random(args: &Random) -> Result<(), Error> {
    let types = args.types.with(args.mix)?;
    signals::defer();
    Ok(oxherd::random(&args.config, &args.output, &types, args.seed, &*progress::reporter())?)
}

fn convert(args: &Convert) -> Result<(), Error> {
    signals::defer();
    let report = progress::reporter();
    Ok(oxherd::convert(&args.checkpoint, &args.output, args.outtype, &*report)?)
}
