use std::io::Write;

use serde_json::json;

use crate::{args::Bench, error::Error, terminal};

pub fn run(args: &Bench) -> Result<(), Error> {
    let model = super::open(&args.load)?;
    args.cases.iter().try_for_each(|case| model.check_length(case.length()))?;
    let mut model = model.load_without_text()?;
    terminal::note(model.device());
    if !args.json {
        terminal::print(|out| writeln!(out, "{:<16} {:>10}", "case", "tokens/s"))?;
    }
    for case in &args.cases {
        let (name, rate) = (case.to_string(), model.bench(case, args.runs)?);
        terminal::print(|out| match args.json {
            true => writeln!(
                out,
                "{}",
                json!({"case": name, "tokens_per_second": (rate * 100.0).round() / 100.0})
            ),
            false => writeln!(out, "{name:<16} {rate:>10.2}"),
        })?;
    }
    Ok(())
}
