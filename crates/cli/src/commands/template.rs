use std::io::Write;

use oxherd::{LoadOptions, Text, chat::Chat};

use crate::{args::Template, error::Error, input, terminal};

pub fn run(args: &Template) -> Result<(), Error> {
    let (given, overrides) = (args.template.read()?, args.metadata.overrides());
    let chat = Chat::from_json(&input::prompt(args.file.as_deref(), false)?).map_err(oxherd::Error::from)?;
    let template = match given {
        Some(template) if !args.which.is_named() && overrides.is_empty() => template,
        chat_template => {
            let options = LoadOptions { overrides, chat_template, ..super::fetch_options(&args.which) };
            Text::load(args.which.source()?, &options)?.template()?.clone()
        }
    };
    let prompt = template.render(&chat).map_err(oxherd::Error::from)?;
    if !chat.tools.is_empty() && !template.shows_tools() {
        terminal::note("this template has no place for tools, so the prompt lacks them");
    }
    terminal::print(|out| out.write_all(prompt.as_bytes()))
}
