use std::path::{Path, PathBuf};

use oxherd::{
    evaluate::{Collector, Corpus, Cut, Importance, Sums},
    gguf::AtomicFile,
};

use super::perplexity::{open_for_text, reports};
use crate::{
    args::{Imatrix, MatrixFormat},
    error::Error,
    input, npy,
    progress::Steps,
    signals, terminal,
};

pub fn run(args: &Imatrix) -> Result<(), Error> {
    let read = |all: Importance, path: &PathBuf| all.merge(Importance::read(path)?);
    let earlier = args.in_file.iter().try_fold(Importance::default(), read).map_err(oxherd::Error::from)?;
    if args.show_statistics {
        return describe(&earlier);
    }
    npy::refuse_inputs(&args.output, args.in_file.iter().chain(&args.reading.file))?;
    match &args.reading.file {
        Some(file) => collect(args, file, &earlier),
        None => write(args, &earlier, &args.output),
    }
}

fn collect(args: &Imatrix, file: &Path, earlier: &Importance) -> Result<(), Error> {
    let text = input::document(Some(file))?;
    let (model, cut) = open_for_text(&args.load, &args.reading, Cut::default().length)?;
    let inputs: Vec<_> =
        model.files().iter().chain(&args.in_file).chain(&args.reading.file).cloned().collect();
    npy::refuse_inputs(&args.output, &inputs)?;
    // A path that cannot be written is better found now than after hours.
    if !args.output.exists() || args.output.is_file() || args.output.is_dir() {
        AtomicFile::create(&args.output).map_err(oxherd::Error::from)?;
    }
    if !args.in_file.is_empty() {
        model.check_importance(earlier)?;
    }
    let corpus = Corpus::new(&model.text()?, &text, &cut)?;
    let mut collector = model.load_collector(args.process_output)?;
    let so_far = |collector: &Collector| {
        let mut new = collector.importance()?;
        new.datasets.push(file.display().to_string());
        Ok::<_, oxherd::Error>(earlier.clone().merge(new)?)
    };

    let mut steps = Steps::new("chunk", corpus.chunks().len());
    for (tokens, done) in corpus.chunks().zip(1_u32..) {
        collector.add(&tokens, !args.no_ppl)?;
        let perplexity = collector.perplexity().estimate().value;
        let detail = if args.no_ppl { String::new() } else { format!("perplexity {perplexity:.4}") };
        steps.show(done as usize, detail).continue_value().ok_or(oxherd::Error::Cancelled)?;
        if args.output_frequency.is_some_and(|every| done.is_multiple_of(every)) {
            write(args, &so_far(&collector)?, &args.output)?;
        }
        if done.is_multiple_of(args.save_frequency) {
            let copy =
                args.output.with_added_extension(format!("at_{}", earlier.chunks.saturating_add(done)));
            npy::refuse_inputs(&copy, &inputs)?;
            write(args, &so_far(&collector)?, &copy)?;
        }
    }
    let importance = so_far(&collector)?;
    write(args, &importance, &args.output)?;
    let idle = importance.iter().filter(|(_, sums)| sums.counts.contains(&0)).count();
    if idle > 0 {
        terminal::note(format_args!(
            "{idle} tensors have experts that no token reached; a longer or more varied text would weigh them"
        ));
    }
    match args.no_ppl {
        true => Ok(()),
        false => {
            terminal::print(|out| reports::perplexity(out, collector.perplexity(), corpus.length(), false))
        }
    }
}

fn write(args: &Imatrix, importance: &Importance, path: &Path) -> Result<(), Error> {
    signals::defer();
    let written = match args.output_format {
        MatrixFormat::Gguf => importance.write(path),
        MatrixFormat::Dat => importance.write_dat(path),
    };
    Ok(written.map_err(oxherd::Error::from)?)
}

fn describe(importance: &Importance) -> Result<(), Error> {
    let row = |(name, sums): (&str, &Sums)| {
        let (means, counts) = (sums.means(), &sums.counts);
        let columns = means.len() / counts.len();
        let reached = means.chunks(columns).zip(counts).filter(|(_, count)| **count > 0);
        let means: Vec<f64> = reached.flat_map(|(means, _)| means).map(|&mean| mean.into()).collect();
        [
            name.to_owned(),
            columns.to_string(),
            format!("{}/{}", means.len() / columns, counts.len()),
            counts.iter().min().unwrap_or(&0).to_string(),
            format!("{:.3e}", means.iter().sum::<f64>() / means.len().max(1) as f64),
            format!("{:.3e}", means.iter().copied().fold(0.0, f64::max)),
        ]
    };
    let header = ["tensor", "columns", "reached", "fewest rows", "mean square", "largest"].map(str::to_owned);
    let rows: Vec<_> = [header].into_iter().chain(importance.iter().map(row)).collect();
    terminal::print(|out| terminal::table(out, &rows))
}
