mod chat;
mod conversation;
mod editor;
mod session;

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use clap::error::ErrorKind;
use oxherd::{GenerateOptions, Kind, Model};

use self::{conversation::Conversation, session::Session};
use crate::{args::Run, error::Error, input, terminal};

pub fn run(args: &Run) -> Result<(), Error> {
    let options = args.generating.options()?;
    let stop = options.stop.iter().map(|text| escaped(args, text.clone())).collect::<Result<_, _>>()?;
    let options = GenerateOptions { stop, ..options };
    let system = given(args, args.system_prompt.as_deref(), args.system_prompt_file.as_deref())?;
    let mut prompt = given(args, args.prompt.as_deref(), args.file.as_deref())?;
    let invited = prompt.is_none() && io::stdin().is_terminal() && !args.is_raw() && !args.single_turn;
    let chats = args.interactive || args.interactive_first || invited;
    if prompt.is_none() && !chats && !args.infill {
        if io::stdin().is_terminal() {
            terminal::note("Type the prompt, and end it with Ctrl-D.");
        }
        prompt = Some(escaped(args, input::prompt(None, args.is_raw())?)?);
    }
    let prompt = prompt.filter(|prompt| !prompt.is_empty());
    if prompt.is_none() && !chats && !args.infill {
        return Err(Error::EmptyPrompt);
    }

    let load = super::generating_options(&args.generating)?;
    if args.prompt_cache.is_some() && load.prefix_memory == Some(0) {
        return Err(Error::usage(
            ErrorKind::ArgumentConflict,
            "--cache-ram 0 leaves no room for --prompt-cache",
        ));
    }
    let model = Model::open(args.generating.load.which.source()?, &load)?;
    let kind = model.info().kind;
    if kind == Kind::EncoderDecoder && system.is_some() {
        return Err(Error::SystemMessage);
    }
    if kind == Kind::EncoderDecoder && load.chat_template.is_some() {
        return Err(Error::usage(
            ErrorKind::ArgumentConflict,
            "an encoder-decoder model takes no chat template",
        ));
    }
    let answers = args.infill || (prompt.is_some() && !args.interactive_first);
    let mut conversation = Conversation::new(args, kind, system, prompt, chats)?;
    let (model, first) = model.load_preparing(|model, text| {
        // The shortest first turn shows at once whether the template and the system message will do.
        let first =
            if answers { conversation.prompt(text) } else { conversation.with_input("?").prompt(text) }?;
        model.check_tokens(&first.tokens)?;
        options.constraint.as_ref().map(|constraint| constraint.compile(text.vocabulary())).transpose()?;
        Ok(first)
    })?;

    let mut session = Session::new(args, model, options)?;
    if answers {
        let reply = session.reply(&first)?;
        conversation.add_reply(&first, &reply);
    }
    if chats {
        chat::run(args, &mut session, conversation)?;
    }
    session.close()
}

/// The text that one of a pair of options gives, directly or in a file.
fn given(args: &Run, text: Option<&str>, file: Option<&Path>) -> Result<Option<String>, Error> {
    let text =
        if file.is_some() { Some(input::prompt(file, args.is_raw())?) } else { text.map(str::to_owned) };
    text.map(|text| escaped(args, text)).transpose()
}

fn escaped(args: &Run, text: String) -> Result<String, Error> {
    if args.escape { input::unescape(&text) } else { Ok(text) }
}
