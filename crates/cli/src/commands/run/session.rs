//! A loaded model that streams replies to the terminal.

use std::{
    io::{self, Write},
    ops::ControlFlow,
};

use oxherd::{Delta, Event, Finish, GenerateOptions, Model, Prompt, Reply};

use crate::{args::Run, error::Error, signals, terminal};

pub struct Session<'a> {
    args: &'a Run,
    pub model: Model,
    pub options: GenerateOptions,
    /// The tokens whose state the prompt cache's file has, and those that it should have.
    saved: Vec<u32>,
    latest: Vec<u32>,
}

impl<'a> Session<'a> {
    pub fn new(args: &'a Run, mut model: Model, options: GenerateOptions) -> Result<Self, Error> {
        let sampling = Some(args.generating.sampling.settings(model.text()?)?);
        let mut saved = Vec::new();
        match &args.prompt_cache {
            Some(path) if args.prompt_cache_ro || path.metadata().is_ok_and(|file| file.len() > 0) => {
                saved = model.restore_state(path)?;
            }
            // A path that cannot be written is found before the work that it should keep.
            Some(path) => drop(model.save_state(path, &[])?),
            None => {}
        }
        Ok(Self { args, model, options: GenerateOptions { sampling, ..options }, saved, latest: Vec::new() })
    }

    /// Streams a reply to standard output, then says on standard error how it went. Ctrl-C cuts it short.
    pub fn reply(&mut self, prompt: &Prompt) -> Result<Reply, Error> {
        // The prompt that `--keep -1` keeps is the first.
        self.options.shift_keeping =
            self.options.shift_keeping.or(self.args.generating.shift_keeping(prompt.tokens.len()));
        let id = self.model.submit(prompt, &self.options)?;
        signals::defer();
        let mut screen = Screen::default();
        let reply = loop {
            if signals::check().is_break() {
                self.model.cancel(id);
            }
            self.model.step(|_, event| screen.show(event))?;
            if let Some(reply) = screen.reply.take() {
                break reply;
            }
        };
        screen.end(reply.is_ok())?;
        let reply = *reply?;
        self.report(&reply);
        // A later run computes its prompt's last token again, for the logits.
        self.latest = match self.args.prompt_cache_all {
            true => [&prompt.tokens[..], &reply.tokens].concat(),
            false => prompt.tokens[..prompt.tokens.len() - 1].to_vec(),
        };
        Ok(reply)
    }

    fn report(&self, Reply { tokens, finish, usage, timings, .. }: &Reply) {
        let count = tokens.len();
        match finish {
            Finish::Limit => {
                terminal::note(format_args!("the reply was cut at the limit of {count} tokens (-n)"))
            }
            Finish::Context
                if usage.cached + timings.prompt.tokens + count <= self.model.context() as usize =>
            {
                terminal::note("the reply was cut: its cache has filled the memory (--memory)");
            }
            Finish::Context => terminal::note(format_args!(
                "the reply was cut: the context of {} tokens is full (-c)",
                self.model.context()
            )),
            Finish::Cancelled => terminal::note("the reply was stopped"),
            Finish::Stop => {}
        }
        let unless_zero = |count, text: String| if count == 0 { String::new() } else { text };
        let rate = |rate: Option<f64>| rate.map_or(String::new(), |rate| format!(", {rate:.1} tokens/s"));
        terminal::note(format_args!(
            "prompt: {} tokens{}{}; reply: {count} tokens{}{}{}",
            timings.prompt.tokens,
            unless_zero(usage.cached, format!(" after {} cached", usage.cached)),
            rate(timings.prompt.per_second()),
            rate(timings.generation.per_second()),
            unless_zero(
                usage.drafted,
                format!("; {} of {} drafted tokens were right", usage.accepted, usage.drafted)
            ),
            unless_zero(usage.shifts, format!("; context shifts: {}", usage.shifts)),
        ));
    }

    /// Writes what later runs can use.
    pub fn close(mut self) -> Result<(), Error> {
        if let Some(path) = self.args.prompt_cache.as_ref().filter(|_| !self.args.prompt_cache_ro) {
            let held = &self.latest[..self.model.cached(&self.latest)];
            if !held.is_empty() && held != self.saved {
                self.model.save_state(path, held)?;
            }
        }
        Ok(self.model.save_n_grams()?)
    }
}

/// Content goes to standard output, and reasoning to standard error.
#[derive(Default)]
struct Screen {
    thinking: bool,
    ends_line: bool,
    has_text: bool,
    failure: Option<io::Error>,
    reply: Option<Result<Box<Reply>, oxherd::Error>>,
}

impl Screen {
    fn show(&mut self, event: Event) -> ControlFlow<()> {
        match event {
            Event::Delta(Delta::Reasoning(text)) => {
                self.thinking = true;
                terminal::aside(&text);
            }
            Event::Delta(Delta::Content(text)) => {
                self.stop_thinking();
                (self.has_text, self.ends_line) = (true, text.ends_with('\n'));
                let mut out = io::stdout();
                self.failure = out.write_all(text.as_bytes()).and_then(|()| out.flush()).err();
            }
            Event::Finished(reply) => self.reply = Some(reply),
            Event::Token(..) | Event::Delta(_) => {}
        }
        if self.failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn stop_thinking(&mut self) {
        if std::mem::take(&mut self.thinking) {
            terminal::aside("\n\n");
        }
    }

    fn end(&mut self, succeeded: bool) -> Result<(), Error> {
        self.stop_thinking();
        self.failure.take().map_or(Ok(()), |failure| Err(Error::Stdout(failure)))?;
        if !self.ends_line && (self.has_text || succeeded) {
            terminal::print(|out| writeln!(out))
        } else {
            Ok(())
        }
    }
}
