//! The Rust side of `scripts/tool_grammars.py`: a template, a body and replies in; a grammar and parsed calls out.

use std::{error::Error, io};

use oxherd_gguf::Metadata;
use oxherd_text::{Chat, ChatTemplate, Tokenizer, Turn};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Job {
    template: String,
    body: Value,
    /// The vocabulary has the 256 bytes, these, and a token that ends the reply.
    controls: Vec<String>,
    replies: Vec<Vec<u32>>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let job: Job = serde_json::from_reader(io::stdin().lock())?;
    let bytes = (0..=255).map(|byte| (format!("\\x{byte:02x}"), 1));
    let controls = job.controls.into_iter().chain(["<eos>".to_owned()]).map(|text| (text, 3));
    let (tokens, types): (Vec<String>, Vec<i32>) = bytes.chain(controls).unzip();
    let mut metadata = Metadata::default();
    metadata.insert("tokenizer.ggml.model", "rwkv");
    metadata.insert("tokenizer.ggml.tokens", tokens);
    metadata.insert("tokenizer.ggml.token_type", types);
    let (tokenizer, template) = (Tokenizer::from_metadata(&metadata)?, ChatTemplate::new(&job.template)?);
    let turn = Turn::new(&tokenizer, &template, &Chat::from_value(&job.body)?)?;

    let calls = |reply: &Vec<u32>| -> oxherd_text::Result<Value> {
        let (mut decoder, mut parser) = (turn.decoder(), turn.parser());
        for &id in reply {
            parser.push(decoder.push(id)?)?;
        }
        parser.push(decoder.finish()).and_then(|_| parser.finish())?;
        Ok(parser.message().tool_calls.iter().map(|call| json!([call.name, call.arguments])).collect())
    };
    let calls: Value = job
        .replies
        .iter()
        .map(|reply| calls(reply).unwrap_or_else(|error| error.to_string().into()))
        .collect();
    let in_reasoning = turn.parser().is_reasoning();
    println!(
        "{}",
        json!({"format": turn.tool_format(), "grammar": turn.grammar(), "in_reasoning": in_reasoning, "calls": calls})
    );
    Ok(())
}
