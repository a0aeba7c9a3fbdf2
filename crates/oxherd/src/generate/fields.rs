//! The fields of a JSON request that say how to generate: OpenAI's, and llama.cpp's beside them.

use oxherd_sampling::{Constraint, Kind};
use serde_json::{Value, from_value};

use super::GenerateOptions;
use crate::{Error, Sampling, Text};

/// OpenAI's own limit is 20.
const MOST_ALTERNATIVES: usize = 1024;

type Problem = Box<dyn std::error::Error>;

impl GenerateOptions {
    /// Applies one field of a request, and says whether it is one of these options. Null changes nothing.
    pub fn set(&mut self, text: &Text, field: &str, value: &Value) -> Result<bool, Error> {
        let mut sampling = self.sampling_for(text)?.clone();
        let known = match self.read(field, value) {
            Ok(false) => read_sampling(&mut sampling, text, field, value),
            known => known,
        };
        self.sampling = Some(sampling);
        match known {
            Err(_) if value.is_null() => Ok(true),
            known => known
                .map_err(|problem| Error::Field { field: field.to_owned(), problem: problem.to_string() }),
        }
    }

    fn read(&mut self, field: &str, value: &Value) -> Result<bool, Problem> {
        let text = || from_value::<String>(value.clone());
        match field {
            "max_tokens" | "max_completion_tokens" | "n_predict" => self.limit = unless_negative(value)?,
            "reasoning_budget" => self.reasoning_budget = unless_negative(value)?,
            "stop" if value.is_string() => self.stop = vec![text()?],
            "stop" => self.stop = from_value(value.clone())?,
            "grammar" => self.constraint = Some(Constraint::Gbnf(text()?)),
            "regex" => self.constraint = Some(Constraint::Regex(text()?)),
            "lark" => self.constraint = Some(Constraint::Lark(text()?)),
            "json_schema" => self.constraint = Some(schema(value)?),
            "response_format" => match value["type"].as_str() {
                Some("text") => {}
                Some("json_object") if value["schema"].is_null() => {
                    self.constraint = Some(Constraint::JsonSchema(r#"{"type":"object"}"#.into()))
                }
                Some("json_object") => self.constraint = Some(schema(&value["schema"])?),
                Some("json_schema") => self.constraint = Some(schema(&value["json_schema"]["schema"])?),
                _ => return Err("its type must be text, json_object or json_schema".into()),
            },
            "logprobs" if value.is_boolean() => {
                self.log_probabilities = self.log_probabilities.or((*value == true).then_some(0));
            }
            "logprobs" | "top_logprobs" | "n_probs" => match from_value(value.clone())? {
                count @ ..=MOST_ALTERNATIVES => self.log_probabilities = Some(count),
                _ => return Err(format!("the limit is {MOST_ALTERNATIVES}").into()),
            },
            "prompt_logprobs" => self.score_prompt = from_value(value.clone())?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn unless_negative(value: &Value) -> Result<Option<usize>, Problem> {
    Ok(from_value::<i64>(value.clone())?.try_into().ok())
}

fn schema(value: &Value) -> Result<Constraint, Problem> {
    if value.is_object() {
        Ok(Constraint::JsonSchema(value.to_string()))
    } else {
        Err("the schema must be an object".into())
    }
}

fn read_sampling(sampling: &mut Sampling, text: &Text, field: &str, value: &Value) -> Result<bool, Problem> {
    macro_rules! by_their_names {
        ($($name:ident)*) => {$(
            if field == stringify!($name) {
                sampling.$name = from_value(value.clone())?;
                return Ok(true);
            }
        )*};
    }
    by_their_names!(
        seed min_keep temperature dynatemp_range dynatemp_exponent top_p min_p typical_p tfs_z top_n_sigma
        xtc_probability xtc_threshold repeat_last_n repeat_penalty frequency_penalty presence_penalty
        dry_multiplier dry_base dry_allowed_length dry_penalty_last_n dry_sequence_breakers
        adaptive_target adaptive_decay mirostat mirostat_tau mirostat_eta ignore_eos
    );
    match (field, value) {
        ("top_k", _) => sampling.top_k = unless_negative(value)?.unwrap_or(0),
        ("samplers", Value::String(letters)) => sampling.samplers = Kind::from_letters(letters)?,
        ("samplers", _) => {
            sampling.samplers = Kind::from_names(&from_value::<Vec<String>>(value.clone())?.join(";"))?
        }
        ("logit_bias", _) => sampling.logit_bias = biases(text, value)?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// An object from ids to biases, or a list of pairs. A text stands for each of its tokens, and `false` is a ban.
fn biases(text: &Text, value: &Value) -> Result<Vec<(u32, f32)>, Problem> {
    let pairs: Vec<(Value, Value)> = match value.as_object() {
        Some(object) => object
            .iter()
            .map(|(key, bias)| {
                (key.parse::<u32>().map_or_else(|_| key.as_str().into(), Value::from), bias.clone())
            })
            .collect(),
        None => from_value(value.clone())?,
    };
    let mut biases = Vec::new();
    for (token, bias) in pairs {
        let bias = if bias == false { f32::NEG_INFINITY } else { from_value(bias)? };
        let tokens = match token {
            Value::String(words) => text.tokenize(&words, false, false)?,
            id => vec![from_value(id)?],
        };
        biases.extend(tokens.into_iter().map(|token| (token, bias)));
    }
    Ok(biases)
}
