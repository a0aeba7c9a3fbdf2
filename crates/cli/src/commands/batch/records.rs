//! A line of requests, and the line that answers it.

use oxherd::{GenerateOptions, LogProbabilities, Prompt, Reply, Text, chat::Chat};
use serde_json::{Value, from_value, json};

use crate::{args::Generating, error::Error};

const MOST_SAMPLES: usize = 128;
/// Fields that name a request or its sender, and change no reply.
const LABELS: [&str; 5] = ["id", "custom_id", "model", "user", "metadata"];

pub struct Request {
    line: usize,
    /// The field that names it, with its value.
    id: Option<(&'static str, Value)>,
    input: Input,
    pub options: GenerateOptions,
    pub samples: usize,
}

enum Input {
    Chat(Chat),
    Text(String),
    Tokens(Vec<u32>),
}

type Problem = Box<dyn std::error::Error>;

impl Request {
    pub fn read(
        (json, line): (&str, usize),
        text: &Text,
        options: &GenerateOptions,
        args: &Generating,
    ) -> Result<Self, Error> {
        let request = Self::parse(json, line, text, options.clone(), args);
        request.map_err(|problem| Error::Request { line, problem: problem.to_string() })
    }

    fn parse(
        json: &str,
        line: usize,
        text: &Text,
        mut options: GenerateOptions,
        args: &Generating,
    ) -> Result<Self, Problem> {
        let outer: Value = serde_json::from_str(json).map_err(|error| format!("it is not JSON: {error}"))?;
        // OpenAI's batch files wrap each request.
        let body = outer.get("body").unwrap_or(&outer);
        let input = match (body.get("messages"), body.get("prompt")) {
            (Some(_), None) => Input::Chat(args.reasoning.apply(Chat::from_value(body)?)),
            (None, Some(Value::String(prompt))) => Input::Text(prompt.clone()),
            (None, Some(ids)) => Input::Tokens(
                from_value(ids.clone()).or(Err("prompt must be a text or a list of token ids"))?,
            ),
            _ => return Err("it must be an object with either messages or a prompt".into()),
        };
        let own: &[&str] = if matches!(input, Input::Chat(_)) { &Chat::FIELDS } else { &["prompt"] };
        for (field, value) in body.as_object().into_iter().flatten() {
            let is_read = field == "n" || own.contains(&field.as_str()) || LABELS.contains(&field.as_str());
            let is_off = value.is_null() || (field == "stream" && *value == false);
            if !(is_read || is_off || options.set(text, field, value)?) {
                return Err(format!("the field {field:?} is unknown or not supported here").into());
            }
        }
        options.sampling_for(text)?.validate()?;
        let samples = from_value::<Option<usize>>(body["n"].clone()).ok().map(|count| count.unwrap_or(1));
        let samples = samples
            .filter(|count| (1..=MOST_SAMPLES).contains(count))
            .ok_or(format!("n must be from 1 to {MOST_SAMPLES}"))?;
        let id = ["custom_id", "id"].into_iter().find_map(|name| Some((name, outer.get(name)?.clone())));
        Ok(Self { line, id, input, options, samples })
    }

    pub fn prompt(&self, text: &Text) -> Result<Prompt, oxherd::Error> {
        match &self.input {
            Input::Chat(chat) => text.turn(chat),
            Input::Text(prompt) => text.raw_prompt(prompt),
            Input::Tokens(tokens) => Ok(tokens.clone().into()),
        }
    }

    /// It holds nothing that depends on timing or on the other requests, so a run can be repeated to the byte.
    pub fn record(
        &self,
        text: &Text,
        prompt_length: usize,
        replies: Result<Vec<Reply>, oxherd::Error>,
    ) -> Value {
        let mut record = json!({"line": self.line});
        self.id.iter().for_each(|(name, id)| record[name] = id.clone());
        match replies {
            Ok(replies) => {
                record["choices"] = replies.iter().map(|reply| self.choice(text, reply)).collect();
                let generated: usize = replies.iter().map(|reply| reply.tokens.len()).sum();
                record["usage"] = json!({"prompt_tokens": prompt_length, "completion_tokens": generated});
                if let Some(prompt) = self.options.score_prompt.then(|| self.prompt(text).ok()).flatten() {
                    record["prompt_logprobs"] =
                        scores(text, &prompt.tokens[1..], &replies[0].prompt_log_probabilities);
                }
            }
            Err(error) => record["error"] = error.to_string().into(),
        }
        record
    }

    fn choice(&self, text: &Text, reply: &Reply) -> Value {
        let mut choice = match self.input {
            Input::Chat(_) => json!({"message": reply.message().to_value()}),
            Input::Text(_) | Input::Tokens(_) => json!({"text": reply.text}),
        };
        choice["finish_reason"] = reply.finish_reason().into();
        if self.options.log_probabilities.is_some() {
            choice["logprobs"] = json!({"content": scores(text, &reply.tokens, &reply.log_probabilities)});
        }
        choice
    }
}

fn scores(text: &Text, tokens: &[u32], scores: &[LogProbabilities]) -> Value {
    let token = |id: u32, score: f32| {
        let bytes = text.tokenizer().token_bytes(id).unwrap_or_default();
        json!({"id": id, "token": String::from_utf8_lossy(bytes), "logprob": score, "bytes": bytes})
    };
    let entry = |(&id, score): (&u32, &LogProbabilities)| {
        let mut entry = token(id, score.token);
        entry["top_logprobs"] = score.top.iter().map(|&(id, score)| token(id, score)).collect();
        entry
    };
    tokens.iter().zip(scores).map(entry).collect()
}
