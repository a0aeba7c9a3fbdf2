mod journal;
mod records;

use std::{
    collections::{HashMap, VecDeque},
    ops::ControlFlow,
    time::Instant,
};

use oxherd::{
    Event, GenerateOptions, LoadOptions, Model, Reply, RequestId,
    chat::{Chat, ChatTemplate},
    gguf::AtomicFile,
};
use xxhash_rust::xxh3::xxh3_128;

use self::{journal::Journal, records::Request};
use crate::{args::Batch, error::Error, input, npy, progress::Steps, signals, terminal};

/// How many finished requests may wait to be written behind a slow one.
const MOST_WAITING: usize = 4096;

/// A request that has been submitted, and whose line is not written yet.
struct Open {
    request: Request,
    prompt_length: usize,
    replies: Vec<Option<Result<Reply, oxherd::Error>>>,
}

pub fn run(args: &Batch) -> Result<(), Error> {
    let options = args.generating.options()?;
    let text = input::exact(args.file.as_deref())?;
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    let requests: Vec<_> = lines.filter(|(line, _)| !line.trim().is_empty()).collect();
    if requests.is_empty() {
        return Err(Error::NoRequests);
    }

    let load = super::generating_options(&args.generating)?;
    let load = LoadOptions { parallel: args.parallel.unwrap_or(load.parallel), ..load };
    let output = AtomicFile::create(&args.output).map_err(oxherd::Error::from)?;
    let model = Model::open(args.generating.load.which.source()?, &load)?;
    npy::refuse_inputs(&args.output, model.files().iter().chain(&args.file).chain(args.generating.files()))?;
    let (mut model, options) = {
        let text = model.text()?;
        let options =
            GenerateOptions { sampling: Some(args.generating.sampling.settings(&text)?), ..options };
        for &line in &requests {
            Request::read(line, &text, &options, &args.generating)?;
        }
        (model.load()?, options)
    };

    let settings = (&options, args.generating.shift_keeping(usize::MAX), model.context());
    let run = format!(
        "{settings:?} {:?} {:?} {requests:?}",
        args.generating.reasoning.apply(Chat::default()),
        model.text()?.template().ok().map(ChatTemplate::source)
    );
    let mut journal =
        Journal::open(&args.output, &format!("{} {:032x}", model.label()?, xxh3_128(run.as_bytes())))?;
    if journal.done > 0 {
        terminal::note(format_args!("going on after {} requests", journal.done));
    }
    signals::defer();
    let result = answer(args, &mut model, &options, &requests, &mut journal, load.parallel.get());
    model.save_n_grams()?;
    result.inspect_err(|_| terminal::note("the same command goes on from here"))?;
    match journal.finish(output)? {
        0 => Ok(()),
        failed => Err(Error::Failed(failed)),
    }
}

/// Answers the requests that the journal lacks, and adds their lines in order.
fn answer(
    args: &Batch,
    model: &mut Model,
    options: &GenerateOptions,
    lines: &[(&str, usize)],
    journal: &mut Journal,
    parallel: usize,
) -> Result<(), Error> {
    let (mut open, mut places) = (VecDeque::<Open>::new(), HashMap::<RequestId, (usize, usize)>::new());
    let (mut steps, mut tokens, began) = (Steps::new("request", lines.len()), 0_u64, Instant::now());
    while journal.done < lines.len() {
        let room = places.len() < parallel && open.len() < MOST_WAITING;
        if let Some(&line) = lines.get(journal.done + open.len()).filter(|_| room) {
            let request = Request::read(line, model.text()?, options, &args.generating)?;
            let (prompt_length, ids) = submit(args, model, &request);
            let index = journal.done + open.len();
            let wait = |(sample, id): (usize, Result<_, _>)| {
                id.map(|id| places.insert(id, (index, sample))).err().map(Err)
            };
            open.push_back(Open {
                request,
                prompt_length,
                replies: ids.into_iter().enumerate().map(wait).collect(),
            });
            continue;
        }
        model.step(|id, event| {
            match event {
                Event::Token(..) => tokens += 1,
                Event::Finished(reply) => {
                    let (index, sample) = places.remove(&id).expect("each request has a place until it ends");
                    open[index - journal.done].replies[sample] = Some(reply.map(|reply| *reply));
                }
                Event::Delta(_) => {}
            }
            ControlFlow::Continue(())
        })?;
        while let Some(Open { request, prompt_length, replies }) =
            open.pop_front_if(|first| first.replies.iter().all(Option::is_some))
        {
            let record =
                request.record(model.text()?, prompt_length, replies.into_iter().flatten().collect());
            journal.add(&record)?;
        }
        let rate = tokens as f64 / began.elapsed().as_secs_f64();
        if steps.show(journal.done, format_args!("{rate:.1} tokens/s")).is_break() {
            return Err(oxherd::Error::Cancelled.into());
        }
    }
    Ok(())
}

/// The length of the prompt, and what became of each sample.
fn submit(
    args: &Batch,
    model: &mut Model,
    request: &Request,
) -> (usize, Vec<Result<RequestId, oxherd::Error>>) {
    let prompt = match model.text().and_then(|text| request.prompt(text)) {
        Ok(prompt) => prompt,
        Err(error) => return (0, vec![Err(error)]),
    };
    let shift_keeping = args.generating.shift_keeping(prompt.tokens.len());
    let sample = |index| {
        let options = GenerateOptions { shift_keeping, ..request.options.for_sample(model.text()?, index)? };
        model.submit(&prompt, &options)
    };
    (prompt.tokens.len(), (0..request.samples).map(sample).collect())
}
