use std::io::Write;

use indicatif::HumanBytes;
use oxherd::LoadOptions;
use serde_json::json;

use crate::{
    args::{List, Named, Remove},
    error::Error,
    terminal,
};

pub fn pull(args: &Named) -> Result<(), Error> {
    let path = oxherd::pull(super::named_source(args)?, &super::fetch_options(&args.which))?;
    terminal::print(|out| writeln!(out, "{}", path.display()))
}

pub fn list(args: &List) -> Result<(), Error> {
    let models = oxherd::list(&LoadOptions::default())?;
    if args.json {
        let lines =
            models.iter().map(|m| json!({"name": m.name, "bytes": m.size, "path": m.path.to_string_lossy()}));
        return terminal::print(|out| lines.into_iter().try_for_each(|line| writeln!(out, "{line}")));
    }
    if models.is_empty() {
        terminal::note("the cache has no models; `oxherd pull owner/repo` adds one");
    }
    let rows: Vec<_> =
        models.into_iter().map(|model| [model.name, HumanBytes(model.size).to_string()]).collect();
    terminal::print(|out| terminal::table(out, &rows))
}

pub fn remove(args: &Remove) -> Result<(), Error> {
    for name in &args.names {
        let freed = oxherd::remove(name, &LoadOptions::default())?;
        terminal::note(format_args!("removed {name}, which frees {}", HumanBytes(freed)));
    }
    Ok(())
}
