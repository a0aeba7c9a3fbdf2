//! Reads the user's messages.

use std::io::{self, IsTerminal, Write};

use rustyline::{Cmd, DefaultEditor, KeyCode, KeyEvent, Modifiers, error::ReadlineError};

use crate::{error::Error, terminal};

const FENCE: &str = "\"\"\"";

/// The history stays in memory, so nothing that was typed is left on the disk.
pub struct Editor(Option<DefaultEditor>);

enum Line {
    Typed(String),
    Interrupted,
    End,
}

fn failed(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Input { name: "standard input".to_owned(), cause: io::Error::other(cause) }
}

impl Editor {
    pub fn new() -> Result<Self, Error> {
        // The editor draws on standard output, which must hold the replies alone if it is a file.
        let edits = io::stdin().is_terminal() && io::stdout().is_terminal();
        let mut editor = edits.then(DefaultEditor::new).transpose().map_err(failed)?;
        if let Some(editor) = &mut editor {
            editor.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
        }
        Ok(Self(editor))
    }

    /// The next message that is not blank. A line goes on after a backslash, and so do those between fences.
    pub fn message(&mut self) -> Result<Option<String>, Error> {
        let (mut lines, mut fenced) = (Vec::<String>::new(), false);
        loop {
            let line = match self.line(if lines.is_empty() && !fenced { "> " } else { ". " })? {
                Line::Typed(line) => line,
                Line::End => return Ok(Some(lines.join("\n")).filter(|text| !text.trim().is_empty())),
                Line::Interrupted => {
                    terminal::note("Ctrl-D or /exit ends the chat.");
                    (lines, fenced) = (Vec::new(), false);
                    continue;
                }
            };
            let is_fence = line.trim() == FENCE && (fenced || lines.is_empty());
            let continued = line.strip_suffix('\\').filter(|_| !fenced);
            fenced ^= is_fence;
            lines.extend((!is_fence).then(|| continued.unwrap_or(&line).to_owned()));
            if fenced || continued.is_some() {
                continue;
            }
            let message = std::mem::take(&mut lines).join("\n");
            if !message.trim().is_empty() {
                self.0
                    .as_mut()
                    .map(|editor| editor.add_history_entry(&message))
                    .transpose()
                    .map_err(failed)?;
                return Ok(Some(message));
            }
        }
    }

    fn line(&mut self, prompt: &str) -> Result<Line, Error> {
        let Some(editor) = &mut self.0 else {
            let _ = io::stderr().write_all(prompt.as_bytes());
            let line = io::stdin().lines().next().transpose().map_err(failed)?;
            return Ok(
                line.map_or(Line::End, |line| Line::Typed(line.trim_start_matches('\u{feff}').to_owned()))
            );
        };
        match editor.readline(prompt) {
            Ok(line) => Ok(Line::Typed(line)),
            Err(ReadlineError::Interrupted) => Ok(Line::Interrupted),
            Err(ReadlineError::Eof) => Ok(Line::End),
            Err(error) => Err(failed(error)),
        }
    }
}
