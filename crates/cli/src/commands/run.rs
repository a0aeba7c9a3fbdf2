use std::{
    io::{self, IsTerminal, Write},
    ops::ControlFlow,
    path::Path,
};

use oxherd::{
    Finish, GenerateOptions, Kind, LoadOptions, Message, Model, Prompt, Reply, Sampling, Text, engine,
};

use crate::{args::Run, error::Error, input, terminal};

pub fn run(args: &Run) -> Result<(), Error> {
    let options = generate_options(args)?;
    let system = given(args, args.system_prompt.as_deref(), args.system_prompt_file.as_deref())?;
    let mut messages: Vec<_> = system.into_iter().map(Message::system).collect();
    let prompt = match given(args, args.prompt.as_deref(), args.file.as_deref())? {
        Some(prompt) => prompt,
        None if io::stdin().is_terminal() && !args.raw => return chat(args, &options, messages),
        None => {
            if io::stdin().is_terminal() {
                terminal::note("Type the prompt, and end it with Ctrl-D.");
            }
            escaped(args, input::prompt(None, args.raw)?)?
        }
    };
    if prompt.is_empty() {
        return Err(Error::EmptyPrompt);
    }

    messages.push(Message::user(&prompt));
    let (mut model, prompt) = load(args, &messages)?;
    reply(&mut model, &prompt, &options).map(drop)
}

/// Loads the model, and makes the first prompt meanwhile.
fn load(args: &Run, messages: &[Message]) -> Result<(Model, Prompt), Error> {
    let options = LoadOptions { chat_template: args.template.read()?, ..super::load_options(&args.load)? };
    let model = Model::open(args.load.which.source()?, &options)?;
    let kind = model.info().kind;
    if kind == Kind::EncoderDecoder && messages.len() > 1 {
        return Err(Error::SystemMessage);
    }
    if kind == Kind::EncoderDecoder && options.chat_template.is_some() {
        return Err(Error::usage(
            clap::error::ErrorKind::ArgumentConflict,
            "an encoder-decoder model takes no chat template",
        ));
    }
    Ok(model.load_with_prompt(|text| prompt(args, kind, text, messages))?)
}

/// An encoder-decoder has no template, and answers each message by itself.
fn prompt(args: &Run, kind: Kind, text: &Text, messages: &[Message]) -> Result<Prompt, oxherd::Error> {
    match messages.last() {
        Some(last) if args.raw => text.raw_prompt(&last.content),
        Some(last) if kind == Kind::EncoderDecoder => {
            Ok(Prompt { tokens: text.tokenize(&last.content, true, false)?, is_chat: true })
        }
        _ => text.chat_prompt(messages),
    }
}

fn generate_options(args: &Run) -> Result<GenerateOptions, Error> {
    let given = &args.sampling;
    let seed = u64::try_from(given.seed).unwrap_or_else(|_| {
        let seed = fastrand::u32(..).into();
        terminal::note(format_args!("seed: {seed}"));
        seed
    });
    let top_k = usize::try_from(given.top_k).unwrap_or(0);
    let sampling = Sampling { temperature: given.temp, top_k, top_p: given.top_p, min_p: given.min_p, seed };
    sampling.validate().map_err(|error| Error::usage(clap::error::ErrorKind::ValueValidation, error))?;
    Ok(GenerateOptions { sampling, limit: usize::try_from(args.predict).ok() })
}

/// The text that one of a pair of options gives, directly or in a file.
fn given(args: &Run, text: Option<&str>, file: Option<&Path>) -> Result<Option<String>, Error> {
    let text = if file.is_some() { Some(input::prompt(file, args.raw)?) } else { text.map(str::to_owned) };
    text.map(|text| escaped(args, text)).transpose()
}

fn escaped(args: &Run, text: String) -> Result<String, Error> {
    if args.escape { input::unescape(&text) } else { Ok(text) }
}

fn chat(args: &Run, options: &GenerateOptions, mut messages: Vec<Message>) -> Result<(), Error> {
    // The shortest first turn shows at once whether the template and the system message will do.
    let first_turn = [&messages[..], &[Message::user("?")]].concat();
    let (mut model, _) = load(args, &first_turn)?;
    terminal::note("Type a message. Ctrl-D ends the chat.");
    loop {
        let _ = io::stderr().write_all(b"> ");
        let Some(line) = io::stdin().lines().next() else {
            terminal::note("\n");
            return Ok(());
        };
        let line = line.map_err(|cause| Error::Input { name: "standard input".to_owned(), cause })?;
        if line.trim().is_empty() {
            continue;
        }
        messages.push(Message::user(escaped(args, line)?));
        let prompt = prompt(args, model.info().kind, model.text()?, &messages)?;
        match reply(&mut model, &prompt, options) {
            Ok(reply) => messages.push(Message::assistant(reply.text)),
            // A shorter message may still fit, so the conversation is kept.
            Err(error @ Error::Library(oxherd::Error::Engine(engine::Error::Context { .. }))) => {
                terminal::note(format_args!("error: {error}{}", error.remedy()));
                messages.pop();
            }
            Err(error) => return Err(error),
        }
    }
}

/// Streams a reply to standard output, then says on standard error how it went.
fn reply(model: &mut Model, prompt: &Prompt, options: &GenerateOptions) -> Result<Reply, Error> {
    let (mut out, mut written, mut mid_line) = (io::stdout(), Ok(()), false);
    let reply = model.generate(prompt, options, |piece| {
        mid_line = !piece.ends_with('\n');
        written = out.write_all(piece.as_bytes()).and_then(|()| out.flush());
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    written.map_err(Error::Stdout)?;
    if mid_line || reply.as_ref().is_ok_and(|reply| reply.text.is_empty()) {
        terminal::print(|out| writeln!(out))?;
    }
    let reply = reply?;

    let count = reply.tokens.len();
    match reply.finish {
        Finish::Limit => {
            terminal::note(format_args!("the reply was cut at the limit of {count} tokens (-n)"))
        }
        Finish::Context => {
            terminal::note(format_args!(
                "the reply was cut: the context of {} tokens is full (-c)",
                model.context()
            ));
        }
        Finish::Stop | Finish::Cancelled => {}
    }
    let timings = &reply.timings;
    let cached = match timings.cached_tokens {
        0 => String::new(),
        cached => format!(" after {cached} cached"),
    };
    let rate = |rate: Option<f64>| rate.map_or(String::new(), |rate| format!(", {rate:.1} tokens/s"));
    terminal::note(format_args!(
        "prompt: {} tokens{cached}{}; reply: {count} tokens{}",
        timings.prompt.tokens,
        rate(timings.prompt.per_second()),
        rate(timings.generation.per_second()),
    ));
    Ok(reply)
}
