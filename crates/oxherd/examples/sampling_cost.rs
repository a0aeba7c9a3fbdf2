//! Times sampling on the first 150,000 tokens of a vocabulary:
//! `cargo run --release -p oxherd --example sampling_cost MODEL`.

use std::{env, error::Error, sync::Arc, time::Instant};

use oxherd::{
    Constraint, LoadOptions, Sampling, Text,
    sampling::{Sampler, Vocabulary},
};

const SIZE: u32 = 150_000;
const SCHEMA: &str = r#"{"type": "array", "items": {"type": "object", "required": ["name", "born", "story"],
    "properties": {"name": {"type": "string"}, "born": {"type": "integer"}, "story": {"type": "string"},
    "alive": {"type": "boolean"}, "tags": {"type": "array", "items": {"enum": ["poet", "sailor"]}}},
    "additionalProperties": false}}"#;
const ITEM: &str = r#"{"name": "Ada Lovelace", "born": 1815, "story": "She wrote the first program for a machine that was never built.", "alive": false, "tags": ["poet"]}"#;

fn main() -> Result<(), Box<dyn Error>> {
    let text = Text::load(env::args_os().nth(1).ok_or("name a model")?, &LoadOptions::default())?;
    let whole = text.vocabulary();
    let ids = 0..SIZE.min(whole.len() as u32);
    let special: Vec<u32> = ids.clone().filter(|&id| whole.is_special(id)).collect();
    let vocabulary = Arc::new(Vocabulary::new(
        ids.clone().map(|id| whole.bytes(id).to_vec()).collect(),
        &special,
        whole.ends(),
    ));
    let reply = format!("[{}]", [ITEM; 20].join(", "));
    let (mut rest, mut tokens) = (reply.as_bytes(), Vec::new());
    while let Some(id) =
        ids.clone().filter(|&id| rest.starts_with(whole.bytes(id))).max_by_key(|&id| whole.bytes(id).len())
    {
        if rest.is_empty() || whole.bytes(id).is_empty() {
            break;
        }
        rest = &rest[whole.bytes(id).len()..];
        tokens.push(id);
    }

    // As a model's are: a bell curve, and a few tokens far above it.
    let mut random = fastrand::Rng::with_seed(0);
    let mut logits: Vec<f32> = ids.map(|_| (0..4).map(|_| 4.0 * random.f32()).sum()).collect();
    for (name, constraint) in
        [("default sampling", None), ("with a JSON Schema", Some(Constraint::JsonSchema(SCHEMA.into())))]
    {
        let mut sampler = Sampler::new(&Sampling::default(), &vocabulary, &[])?;
        constraint.map(|constraint| sampler.constrain(&constraint)).transpose()?;
        let start = Instant::now();
        for (position, &token) in (0..).zip(&tokens) {
            let usual = std::mem::replace(&mut logits[token as usize], 30.0);
            // The scheduler asks for a draft before each step.
            sampler.forced();
            assert_eq!(sampler.sample(&logits, position)?, token);
            logits[token as usize] = usual;
        }
        println!(
            "{name}: {:.0?} a token, over {} tokens",
            start.elapsed() / tokens.len() as u32,
            tokens.len()
        );
    }
    Ok(())
}
