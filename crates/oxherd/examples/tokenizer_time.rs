//! For `scripts/tokenizer_speed.py`: prints the seconds and the ids of each text, as JSON. The arguments are a
//! model or a vocabulary, and then files.

use std::{env, error::Error, fs, time::Instant};

use oxherd::{LoadOptions, Text};

fn main() -> Result<(), Box<dyn Error>> {
    let text = Text::load(env::args_os().nth(1).ok_or("name a model")?, &LoadOptions::default())?;
    for path in env::args_os().skip(2) {
        let (input, start) = (fs::read_to_string(path)?, Instant::now());
        let ids = text.tokenize(&input, false, false)?;
        println!("[{}, {ids:?}]", start.elapsed().as_secs_f64());
    }
    Ok(())
}
