//! `quantize`: a model in a smaller mix.

use indicatif::DecimalBytes;
use oxherd::{Change, LoadOptions, QuantizeOptions, Rewriter, Summary, gguf::Override};

use super::gguf;
use crate::{args::Quantize, error::Error, progress, terminal};

pub fn run(args: &Quantize) -> Result<(), Error> {
    let (output, mix, threads) = args.positionals()?;
    let types = mix.map(|mix| args.types.with(mix)).transpose()?;
    let options =
        LoadOptions { progress: Some(progress::reporter()), offline: args.offline, ..LoadOptions::default() };
    let mut model = oxherd::rewrite(&args.input, &options)?;
    model.threads = threads;
    args.types.files().iter().for_each(|path| model.protect(path));
    let overrides = args.metadata.overrides();
    edit(&mut model, &overrides)?;
    if let Some(types) = types {
        let options = QuantizeOptions {
            types,
            importance: args.imatrix.clone(),
            weigh_only: args.include_weights.clone(),
            weigh_except: args.exclude_weights.clone(),
            requantize: args.allow_requantize,
        };
        let summary;
        (model, summary) = model.quantize(&options).map_err(oxherd::Error::from)?;
        // Again, for the keys that quantizing sets.
        edit(&mut model, &overrides)?;
        show(&summary, args.dry_run)?;
    }
    let split =
        if args.keep_split { model.same_split() } else { args.limits.split(false).unwrap_or_default() };
    gguf::write(&model, &output, &split, args.dry_run)
}

fn edit(model: &mut Rewriter, changes: &[Override]) -> Result<(), oxherd::Error> {
    Ok(changes.iter().try_for_each(|change| model.metadata.edit(change))?)
}

fn show(summary: &Summary, dry_run: bool) -> Result<(), Error> {
    if dry_run {
        let row = |Change { name, shape, before, data_type, bytes, .. }: &Change| {
            let size = DecimalBytes(*bytes as u64).to_string();
            [name.clone(), format!("{shape:?}"), format!("{before} -> {data_type}"), size]
        };
        let rows: Vec<_> = summary.tensors.iter().map(row).collect();
        terminal::print(|out| terminal::table(out, &rows))?;
    }
    match (summary.needs_importance, dry_run) {
        // Writing is about to say so, and the rest would only hide that.
        (true, false) => return Ok(()),
        (true, true) => terminal::note("warning: writing this model needs an importance matrix (--imatrix)"),
        (false, _) => {}
    }
    summary.warnings.iter().for_each(|warning| terminal::note(format_args!("warning: {warning}")));
    let ((before, after), bits) = (summary.bytes(), summary.bits_per_weight());
    terminal::note(format_args!(
        "{} to {}, {bits:.2} bits a weight",
        DecimalBytes(before),
        DecimalBytes(after)
    ));
    Ok(())
}
