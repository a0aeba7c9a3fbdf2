//! Standard output and standard error. `println!` is no use here, because it panics on a closed pipe.

use std::{
    env,
    fmt::Display,
    io::{self, BufWriter, IsTerminal, StdoutLock, Write},
};

use crate::error::Error;

/// Writes results to standard output, and flushes them.
pub fn print(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> Result<(), Error> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).map_err(Error::Stdout)
}

/// Writes a line to standard error. Failing to is no reason to stop, and cannot be reported.
pub fn note(message: impl Display) {
    let lines: String = message.to_string().lines().map(|line| printable(line) + "\n").collect();
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// Streams a model's reasoning to standard error, dimmed on a terminal.
pub fn aside(text: &str) {
    let shown =
        text.split('\n').map(|line| printable(&line.replace('\t', "    "))).collect::<Vec<_>>().join("\n");
    let dims = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let _ =
        if dims { write!(io::stderr(), "\x1b[2m{shown}\x1b[0m") } else { write!(io::stderr(), "{shown}") };
}

/// Text from a file or a server, with the characters that would steer a terminal written as in JSON.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders {
            shown += &format!("\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Writes rows with each column but the last padded to one width.
pub fn table<const N: usize>(out: &mut impl Write, rows: &[[String; N]]) -> io::Result<()> {
    const WIDEST: usize = 60;
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..N - 1).map(|column| width(column).min(WIDEST)).collect();
    rows.iter().try_for_each(|row| {
        row.iter().zip(&widths).try_for_each(|(cell, &width)| write!(out, "{:width$}  ", printable(cell)))?;
        writeln!(out, "{}", printable(&row[N - 1]))
    })
}
