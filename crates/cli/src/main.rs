//! The `oxherd` command: arguments in, terminal out.

#![forbid(unsafe_code)]

mod args;
mod commands;
mod error;
mod input;
mod npy;
mod progress;
mod signals;
mod terminal;

use std::{env, io::Write, process::ExitCode};

use clap::{CommandFactory, Parser};

use crate::{args::Cli, error::Error};

fn main() -> ExitCode {
    let result = run();
    signals::resume();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is_closed_pipe() => ExitCode::SUCCESS,
        Err(Error::Usage(error)) => {
            // With standard error gone, the exit status is all that is left to tell.
            let _ = error.print();
            ExitCode::from(2)
        }
        Err(error) => {
            terminal::note(format_args!("error: {error}{}", error.remedy()));
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Error> {
    signals::survive_file_size_limit();
    match args::respell(Cli::command(), env::args_os()).and_then(Cli::try_parse_from) {
        Ok(cli) => commands::run(cli.command),
        Err(error) if error.use_stderr() => Err(Error::Usage(error)),
        Err(help) => terminal::print(|out| help.print().and_then(|()| out.flush())),
    }
}
