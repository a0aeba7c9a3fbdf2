//! One Jinja source, and the variables that it gets.

use std::sync::OnceLock;

use minijinja::{Environment, ErrorKind, Value};
use serde_json::{Map, Value as Json, json};

use super::probe::Abilities;
use super::{Chat, Ending, Message, ToolCall, json, list, python};
use crate::{Error, Result};

const NAME: &str = "template";
const MAX_SOURCE_BYTES: usize = 1 << 20;
/// A rendering's budget, with one more unit for each byte of text. A unit is about one instruction, or 64 bytes handled.
const BASE_FUEL: u64 = 2_000_000;
const FUEL_PER_MESSAGE: u64 = 20_000;
const FUEL_PER_VALUE: u64 = 200;

pub(super) const ROLES: [&str; 4] = ["system", "user", "assistant", "tool"];

/// The forms in which a template wants what can be given in two.
#[derive(Clone, Copy, Default)]
pub(super) struct Forms {
    /// For each of [`ROLES`], whether content may be a list of parts.
    pub parts: [bool; 4],
    /// Whether a call's arguments must be JSON text.
    pub text_arguments: bool,
}

pub(super) struct Compiled {
    environment: Environment<'static>,
    pub source: String,
    abilities: OnceLock<Abilities>,
}

impl Compiled {
    pub fn new(source: &str) -> Result<Self> {
        if source.len() > MAX_SOURCE_BYTES {
            let length = source.len();
            return Err(Error::Template(format!(
                "it has {length} bytes, and the limit is {MAX_SOURCE_BYTES}"
            )));
        }
        let source = python::prepare_source(source);
        let describe = |error| describe(&error, &source);
        let mut environment = python::environment().map_err(describe)?;
        environment.add_template_owned(NAME, source.clone()).map_err(describe)?;
        environment.add_global("bos_token", "");
        environment.add_global("eos_token", "");
        if source.contains(".append(") {
            environment.add_function("namespace", list::namespace);
        }
        Ok(Self { environment, source, abilities: OnceLock::new() })
    }

    pub fn abilities(&self) -> &Abilities {
        self.abilities.get_or_init(|| Abilities::of(self))
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.source.contains(text)
    }

    pub fn render(&self, chat: &Chat, forms: Forms, tokens: &[(&str, String)]) -> Result<String> {
        let knows_developer = self.mentions("'developer'") || self.mentions("\"developer\"");
        let messages = chat.messages.iter().map(|each| message(each, forms, knows_developer));
        let tools = (!chat.tools.is_empty()).then(|| Vec::from_iter(chat.tools.iter().map(|tool| &tool.0)));
        let own = [
            ("messages", Json::from_iter(messages)),
            ("tools", json!(tools)),
            ("add_generation_prompt", (chat.ending == Ending::Reply).into()),
        ];
        let mut variables = Map::from_iter([("documents".into(), Json::Null)]);
        variables.extend(tokens.iter().map(|(name, text)| ((*name).into(), text.as_str().into())));
        variables.extend(chat.variables.clone());
        for (name, value) in own {
            if variables.insert(name.into(), value).is_some() {
                return Err(Error::Request(format!(
                    "chat_template_kwargs.{name} belongs in the body itself"
                )));
            }
        }
        let mut fuel = BASE_FUEL + FUEL_PER_MESSAGE * chat.messages.len() as u64;
        let variables = convert(&variables.into(), &mut fuel);
        // The clone shares the compiled template.
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(fuel));
        let rendered = environment.get_template(NAME).and_then(|template| template.render(variables));
        rendered.map_err(|error| describe(&error, &self.source))
    }
}

fn message(message: &Message, forms: Forms, knows_developer: bool) -> Json {
    let standard = if message.role == "developer" { "system" } else { &message.role };
    let reads_parts = ROLES.iter().position(|role| *role == standard).is_some_and(|role| forms.parts[role]);
    let content = if reads_parts && !message.parts.is_empty() {
        message.parts.iter().map(|text| json!({"type": "text", "text": text})).collect()
    } else {
        json!(message.content)
    };
    let role = if knows_developer { &message.role } else { standard };
    let mut value = json!({"role": role, "content": content});
    if let Some(reasoning) = &message.reasoning {
        value["reasoning_content"] = json!(reasoning);
        value["thinking"] = json!(reasoning);
    }
    if !message.tool_calls.is_empty() {
        value["tool_calls"] = message.tool_calls.iter().map(|each| call(each, forms)).collect();
    }
    for (key, field) in &message.fields {
        value[key] = field.clone();
    }
    value
}

fn call(call: &ToolCall, forms: Forms) -> Json {
    let arguments = json!(call.arguments);
    let arguments = if forms.text_arguments { json::spaced(&arguments).into() } else { arguments };
    let mut value = if call.id.is_empty() { json!({}) } else { json!({"id": call.id}) };
    value["type"] = "function".into();
    value["function"] = json!({"name": call.name, "arguments": arguments});
    value
}

/// Adds to `fuel` what handling the value may take.
fn convert(value: &Json, fuel: &mut u64) -> Value {
    *fuel += FUEL_PER_VALUE + value.as_str().map_or(0, str::len) as u64;
    match value {
        Json::Null => ().into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number.as_i128().map_or_else(|| number.as_f64().into(), Value::from),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(|item| convert(item, fuel)).collect(),
        Json::Object(entries) => {
            Value::from_pairs(entries.iter().map(|(key, value)| (key.as_str(), convert(value, fuel))))
        }
    }
}

fn describe(error: &minijinja::Error, source: &str) -> Error {
    let mut text = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it does more work than a conversation of this size can need".into(),
        (ErrorKind::InvalidOperation, Some(detail)) => detail.into(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    // Many templates are one long line.
    if let Some(before) = error.range().and_then(|range| source.get(..range.start)) {
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        text += &format!(" (line {}, column {column})", before.matches('\n').count() + 1);
    } else if let Some(line) = error.line() {
        text += &format!(" (line {line})");
    }
    Error::Template(text)
}
