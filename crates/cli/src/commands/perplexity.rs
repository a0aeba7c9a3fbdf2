pub mod reports;

use std::{num::NonZeroUsize, ops::ControlFlow, path::Path};

use clap::error::ErrorKind;
use oxherd::{
    Model, Unloaded,
    evaluate::{Base, Corpus, Cut, Divergence, Questions, SavedLogits, Tasks},
};

use crate::{
    args::{Load, Perplexity, Reading},
    error::Error,
    input, npy,
    progress::Steps,
    signals, terminal,
};

pub fn run(args: &Perplexity) -> Result<(), Error> {
    let file = args.reading.file.as_deref();
    if args.hellaswag {
        answer(args, Tasks::hellaswag(&input::document(file)?)?, args.hellaswag_tasks)
    } else if args.winogrande {
        answer(args, Tasks::winogrande(&input::document(file)?)?, args.winogrande_tasks)
    } else if args.multiple_choice {
        answer(args, Tasks::multiple_choice(&input::bytes(file)?)?, args.multiple_choice_tasks)
    } else if let Some(base) = &args.base_model {
        compare_beside(args, base)
    } else if let Some(saved) = args.kl_divergence_base.as_ref().filter(|_| args.kl_divergence) {
        compare_with_saved(args, &SavedLogits::open(saved)?)
    } else {
        measure(args)
    }
}

/// Opens a model, and cuts the text into chunks of `-c` tokens, or else as `usual` says.
pub fn open_for_text(load: &Load, reading: &Reading, usual: usize) -> Result<(Unloaded, Cut), Error> {
    let options = super::load_options(load)?;
    let model = Model::open(load.which.source()?, &options)?;
    let length =
        options.context.map_or(usual.min(model.context() as usize), |context| context.get() as usize);
    Ok((
        model,
        Cut { length, skip: reading.chunk, limit: reading.limit(), parse_special: reading.parse_special },
    ))
}

fn measure(args: &Perplexity) -> Result<(), Error> {
    let text = input::document(args.reading.file.as_deref())?;
    let (model, cut) = open_for_text(&args.load, &args.reading, Cut::default().length)?;
    let corpus = Corpus::new(&model.text()?, &text, &cut)?;
    let save = args.kl_divergence_base.as_deref();
    if let Some(save) = save {
        npy::refuse_inputs(save, model.files().iter().chain(&args.reading.file))?;
        signals::defer();
    }
    let mut steps = Steps::new("chunk", corpus.chunks().len());
    let result = model.load_without_text()?.perplexity(&corpus, save, |so_far| {
        steps.show(so_far.chunks, format_args!("perplexity {:.4}", so_far.estimate().value))
    })?;
    terminal::print(|out| reports::perplexity(out, &result, corpus.length(), args.json))
}

fn compare_beside(args: &Perplexity, base: &Path) -> Result<(), Error> {
    let text = input::document(args.reading.file.as_deref())?;
    let (model, cut) = open_for_text(&args.load, &args.reading, Cut::default().length)?;
    let base = Model::open(base, &super::load_options(&args.load)?)?;
    let corpus = Corpus::new(&model.text()?, &text, &cut)?;
    corpus.check_same(&Corpus::new(&base.text()?, &text, &cut)?)?;
    compare(args, model, Base::Model(&mut base.load_without_text()?), &corpus)
}

fn compare_with_saved(args: &Perplexity, saved: &SavedLogits) -> Result<(), Error> {
    let (model, cut) = open_for_text(&args.load, &args.reading, saved.length())?;
    if cut.length != saved.length() {
        let message = format!("the saved logits have chunks of {0} tokens; give -c {0}", saved.length());
        return Err(Error::usage(ErrorKind::ArgumentConflict, message));
    }
    let text = model.text()?;
    let corpus = saved.corpus(&text, cut.limit)?;
    // The file has its own tokens, so a text can only confirm them.
    match &args.reading.file {
        Some(file) => corpus.check_same(&Corpus::new(&text, &input::document(Some(file))?, &cut)?)?,
        None if cut.skip > 0 || cut.parse_special => {
            return Err(Error::usage(ErrorKind::ArgumentConflict, "--chunk and --parse-special need -f"));
        }
        None => {}
    }
    compare(args, model, Base::Saved(saved), &corpus)
}

fn compare(args: &Perplexity, model: Unloaded, base: Base, corpus: &Corpus) -> Result<(), Error> {
    let mut steps = Steps::new("chunk", corpus.chunks().len());
    let show = |so_far: &Divergence| -> ControlFlow<()> {
        let (perplexity, divergence) = (so_far.model.estimate().value, so_far.divergence.mean().value);
        steps
            .show(so_far.model.chunks, format_args!("perplexity {perplexity:.4}, divergence {divergence:.5}"))
    };
    let result = model.load_without_text()?.divergence(base, corpus, show)?;
    terminal::print(|out| reports::divergence(out, &result, corpus.length(), args.json))
}

fn answer(args: &Perplexity, mut tasks: Tasks, limit: usize) -> Result<(), Error> {
    if let Some(limit) = NonZeroUsize::new(limit) {
        tasks = tasks.select(limit);
    }
    let model = super::open(&args.load)?;
    let questions = Questions::new(&model.text()?, &tasks, model.context())?;
    let mut steps = Steps::new("task", questions.count());
    let result = model.load_without_text()?.answer(&questions, |so_far| {
        steps.show(so_far.answers.len(), format_args!("{:.2}% right", 100.0 * so_far.estimate().value))
    })?;
    terminal::print(|out| reports::accuracy(out, &result, args.json))
}
