//! `gguf`: the same tensors in other files, or with other metadata.

use std::{fs, path::Path};

use indicatif::DecimalBytes;
use oxherd::{
    Progress, Rewriter,
    gguf::{Shard, Split},
};

use crate::{
    args::{Files, Gguf},
    error::Error,
    input, progress, signals, terminal,
};

pub fn run(command: &Gguf) -> Result<(), Error> {
    let (Gguf::Split { files, .. }
    | Gguf::Merge { files, .. }
    | Gguf::Set { files, .. }
    | Gguf::Remove { files, .. }) = command;
    let Files { input, output, dry_run } = files;
    if input.is_dir() {
        return Err(Error::Folder(input.clone()));
    }
    let mut model = Rewriter::open(input).map_err(oxherd::Error::from)?;
    let mut split = model.same_split();
    match command {
        Gguf::Split { limits, .. } => split = limits.split(true).unwrap_or_default(),
        Gguf::Merge { .. } => split = Split::Whole,
        Gguf::Set { changes, from_file, .. } => {
            changes.iter().try_for_each(|change| model.metadata.edit(change)).map_err(oxherd::Error::from)?;
            for (key, path) in from_file {
                let change = oxherd::gguf::Override::text(key, input::prompt(Some(path), true)?);
                model.metadata.edit(&change).map_err(oxherd::Error::from)?;
                model.protect(path);
            }
        }
        Gguf::Remove { keys, .. } => {
            if let Some(key) = keys.iter().find(|key| model.metadata.value(key).is_none()) {
                return Err(Error::Library(oxherd::gguf::Error::MissingKey(key.clone()).into()));
            }
            keys.iter().for_each(|key| model.metadata.remove(key));
        }
    }
    write(&model, output, &split, *dry_run)?;
    if matches!(command, Gguf::Merge { delete_splits: true, .. }) && !dry_run {
        // A pipe or a device keeps no copy.
        if !output.is_file() {
            return Err(Error::NotKept(output.clone()));
        }
        for path in model.inputs() {
            fs::remove_file(path).map_err(|cause| Error::Remove { path: path.clone(), cause })?;
        }
    }
    Ok(())
}

/// Writes a model, unless this is a dry run, and lists its files.
pub fn write(model: &Rewriter, output: &Path, split: &Split, dry_run: bool) -> Result<(), Error> {
    let shards = model.shards(output, split).map_err(oxherd::Error::from)?;
    if let &Split::Bytes { most, .. } = split {
        for shard in shards.iter().filter(|shard| shard.bytes > most) {
            let path = shard.path.display();
            terminal::note(format_args!("warning: {path} is over the limit, since a tensor cannot be cut"));
        }
    }
    if !dry_run {
        signals::defer();
        let report = progress::reporter();
        let progress = &mut |done, total| report(Progress::Writing { done, total });
        model.write(output, split, progress).map_err(oxherd::Error::from)?;
    }
    let row = |Shard { path, tensors, bytes }: &Shard| {
        [path.display().to_string(), format!("{tensors} tensors"), DecimalBytes(*bytes).to_string()]
    };
    let rows: Vec<_> = shards.iter().map(row).collect();
    // Standard output may be the file itself.
    if !dry_run && !shards.iter().all(|shard| shard.path.is_file()) {
        return Ok(());
    }
    terminal::print(|out| terminal::table(out, &rows))
}
