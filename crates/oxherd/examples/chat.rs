//! A conversation of two turns: `cargo run --release -p oxherd --example chat [MODEL]`.

use std::{
    env,
    io::{self, Write},
    ops::ControlFlow,
    process::ExitCode,
};

use oxherd::{DEFAULT_MODEL, GenerateOptions, LoadOptions, Message, Model};

fn main() -> ExitCode {
    chat().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn chat() -> Result<(), oxherd::Error> {
    let name = env::args_os().nth(1).unwrap_or_else(|| DEFAULT_MODEL.into());
    let mut model = Model::load(name, &LoadOptions::default())?;
    let options = GenerateOptions { limit: Some(200), ..GenerateOptions::default() };

    let (mut messages, mut out) = (Vec::new(), io::stdout());
    for question in ["What is the capital of France?", "Which river runs through it?"] {
        println!("> {question}");
        messages.push(Message::user(question));
        let reply = model.chat(&messages, &options, |piece| {
            match write!(out, "{piece}").and_then(|()| out.flush()) {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            }
        })?;
        println!("\n[{:?}; {} prompt tokens came from the cache]", reply.finish, reply.usage.cached);
        messages.push(reply.message());
    }
    Ok(())
}
