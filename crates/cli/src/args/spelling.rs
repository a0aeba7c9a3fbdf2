//! Rewrites llama.cpp's spellings into ones that clap can parse.

use std::ffi::OsString;

use clap::{Arg, Command, error::ErrorKind};

/// llama.cpp's options with one dash and several letters, which clap would read as a run of letters.
const SHORT: [(&str, &str); 30] = [
    ("-Cr", "--cpu-range"),
    ("-cnv", "--interactive"),
    ("-cram", "--cache-ram"),
    ("-ctk", "--cache-type-k"),
    ("-ctv", "--cache-type-v"),
    ("-dev", "--device"),
    ("-dio", "--direct-io"),
    ("-hf", "--hf-repo"),
    ("-hfd", "--hf-repo-draft"),
    ("-hff", "--hf-file"),
    ("-hfr", "--hf-repo"),
    ("-hfrd", "--hf-repo-draft"),
    ("-hft", "--hf-token"),
    ("-if", "--interactive-first"),
    ("-jf", "--json-schema-file"),
    ("-lcd", "--lookup-cache-dynamic"),
    ("-lcs", "--lookup-cache-static"),
    ("-lm", "--load-mode"),
    ("-md", "--model-draft"),
    ("-mu", "--model-url"),
    ("-ndio", "--no-direct-io"),
    ("-ngl", "--gpu-layers"),
    ("-no-cnv", "--raw"),
    ("-rea", "--reasoning"),
    ("-sp", "--special"),
    ("-st", "--single-turn"),
    ("-sys", "--system-prompt"),
    ("-sysf", "--system-prompt-file"),
    ("-tb", "--threads-batch"),
    ("-ub", "--ubatch-size"),
];
/// Those of one or two commands alone.
const RARE: [(&str, &str); 3] =
    [("-bf", "--binary-file"), ("-np", "--parallel"), ("-ofreq", "--output-frequency")];

fn is_named(option: &Arg, word: &str) -> bool {
    match word.strip_prefix("--") {
        Some(long) => {
            option.get_long() == Some(long) || option.get_all_aliases().is_some_and(|all| all.contains(&long))
        }
        None => option.get_short().is_some_and(|short| word == format!("-{short}")),
    }
}

/// Gives options their long names, and joins each to its value, which may then start with a dash.
pub fn respell(
    mut command: Command,
    words: impl IntoIterator<Item = OsString>,
) -> Result<Vec<OsString>, clap::Error> {
    command.build();
    let mut words = words.into_iter();
    let mut result: Vec<OsString> = words.by_ref().take(2).collect();
    let Some(command) = result.get(1).and_then(|name| command.find_subcommand_mut(name)) else {
        result.extend(words);
        return Ok(result);
    };
    while let Some(word) = words.next() {
        let Some(text) = word.to_str().filter(|text| text.starts_with('-')) else {
            result.push(word);
            continue;
        };
        if text == "--" {
            result.push(word);
            result.extend(words);
            break;
        }
        let (typed, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let name = match SHORT.iter().chain(&RARE).find(|(short, _)| *short == typed) {
            Some((_, long)) => (*long).to_owned(),
            None => typed.replace('_', "-"),
        };
        let Some(option) = command.get_arguments().find(|option| is_named(option, &name)) else {
            // Otherwise `-mg 0` would load a model named `g`.
            if typed.chars().skip(1).take(2).filter(char::is_ascii_alphabetic).count() == 2 {
                let message = format!("unexpected argument '{}' found", typed.escape_debug());
                return Err(command.error(ErrorKind::UnknownArgument, message));
            }
            result.push(word);
            continue;
        };
        let mut joined = OsString::from(option.get_long().map_or(name, |long| format!("--{long}")));
        let next = || option.get_action().takes_values().then(|| words.next()).flatten();
        if let Some(value) = value.map(OsString::from).or_else(next) {
            joined.extend(["=".into(), value]);
        }
        result.push(joined);
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::args::Cli;

    fn respelled(line: &str) -> Result<String, clap::Error> {
        let words = respell(Cli::command(), format!("oxherd {line}").split(' ').map(OsString::from))?;
        Ok(words[1..].join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn options_are_rewritten_and_values_are_not() {
        for (typed, expected) in [
            ("run -hf a/b -tb 2 -dio", "run --hf-repo=a/b --threads-batch=2 --direct-io"),
            ("run -p -hf -sys -- -n -1", "run --prompt=-hf --system-prompt=-- --predict=-1"),
            ("run --top_k 3 -ub=8 --prompt=a_b=c", "run --top-k=3 --ubatch-size=8 --prompt=a_b=c"),
            ("run --n-predict 4 -t4 -p", "run --predict=4 -t4 --prompt"),
            ("inspect --json -- -hf", "inspect --json -- -hf"),
        ] {
            assert_eq!(respelled(typed).unwrap(), expected);
        }
    }

    #[test]
    fn an_unknown_run_of_letters_is_not_read_as_an_option_and_its_value() {
        for option in ["-mg", "-fa", "-ctkd"] {
            assert!(respelled(&format!("run {option} x")).unwrap_err().to_string().contains(option));
        }
    }

    #[test]
    fn every_short_spelling_names_an_option_of_run() {
        for (short, _) in SHORT {
            assert!(respelled(&format!("run {short}")).unwrap().starts_with("run --"));
        }
    }
}
