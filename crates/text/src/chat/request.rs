//! Reads an OpenAI chat body. Fields that do not bear on the prompt or the reply's form are the caller's.

use std::fmt::Display;

use serde_json::{Map, Value, json};

use super::{Chat, Ending, Message, Tool, ToolCall, ToolChoice};
use crate::{Error, Result};

/// The names that a message's reasoning goes by, in transformers' order.
const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// A value of the request, and the path to it for messages. An absent one is null.
struct Field<'a> {
    value: &'a Value,
    place: String,
}

impl<'a> Field<'a> {
    fn get(&self, key: &str) -> Self {
        let dot = if self.place.is_empty() { "" } else { "." };
        Self { value: &self.value[key], place: format!("{}{dot}{key}", self.place) }
    }

    fn wrong(&self, problem: impl Display) -> Error {
        let place = if self.place.is_empty() { "the body" } else { &self.place };
        Error::Request(format!("{place} {problem}"))
    }

    fn optional<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        (!self.value.is_null()).then(|| read(self)).transpose()
    }

    fn text(&self) -> Result<String> {
        self.value.as_str().map(String::from).ok_or_else(|| self.wrong("must be a string"))
    }

    fn flag(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.wrong("must be true or false"))
    }

    fn object(&self) -> Result<&'a Map<String, Value>> {
        self.value.as_object().ok_or_else(|| self.wrong("must be an object"))
    }

    /// Reads each item of a list. Null has none.
    fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let items =
            self.optional(|list| list.value.as_array().ok_or_else(|| list.wrong("must be a list")))?;
        let item = |(index, value)| read(&Self { value, place: format!("{}[{index}]", self.place) });
        items.into_iter().flatten().enumerate().map(item).collect()
    }

    /// What is under `function`, or the value itself where it is not wrapped so.
    fn function(&self) -> Result<Self> {
        if self.object()?.get("type").is_some_and(|kind| kind != "function") {
            return Err(self.get("type").wrong("must be \"function\""));
        }
        let inner = self.get("function");
        Ok(if inner.value.is_null() { Self { value: self.value, place: self.place.clone() } } else { inner })
    }
}

impl Chat {
    /// The fields of a body that [`from_value`](Self::from_value) reads.
    pub const FIELDS: [&str; 9] = [
        "messages",
        "tools",
        "tool_choice",
        "parallel_tool_calls",
        "chat_template_kwargs",
        "reasoning_effort",
        "documents",
        "add_generation_prompt",
        "continue_final_message",
    ];

    /// Reads an OpenAI chat body.
    pub fn from_json(body: &str) -> Result<Self> {
        let body = serde_json::from_str(body.trim_start_matches('\u{FEFF}'));
        Self::from_value(&body.map_err(|error| Error::Request(format!("it is not JSON: {error}")))?)
    }

    /// Reads one that is already parsed.
    pub fn from_value(body: &Value) -> Result<Self> {
        let body = Field { value: body, place: String::new() };
        body.object()?;
        refuse_old(&body.get("functions"), "tools")?;
        refuse_old(&body.get("function_call"), "tool_choice")?;
        let messages = body.get("messages").list(message)?;
        if messages.is_empty() {
            return Err(body.get("messages").wrong("must be a list of at least one message"));
        }
        let flag = |key| body.get(key).optional(Field::flag);
        let ending = match (flag("continue_final_message")?, flag("add_generation_prompt")?) {
            (Some(true), Some(true)) => {
                return Err(body.get("continue_final_message").wrong("rules out add_generation_prompt"));
            }
            (Some(true), _) => Ending::Open,
            (_, Some(false)) => Ending::Closed,
            _ => Ending::Reply,
        };
        let mut variables =
            body.get("chat_template_kwargs").optional(Field::object)?.cloned().unwrap_or_default();
        for key in ["reasoning_effort", "documents"].into_iter().filter(|key| !body.value[key].is_null()) {
            variables.entry(key).or_insert_with(|| body.value[key].clone());
        }
        Ok(Self {
            messages,
            tools: body.get("tools").list(tool)?,
            tool_choice: body.get("tool_choice").optional(tool_choice)?.unwrap_or_default(),
            single_call: flag("parallel_tool_calls")? == Some(false),
            variables,
            ending,
        })
    }
}

impl Message {
    /// The message as an OpenAI chat body or reply has it.
    pub fn to_value(&self) -> Value {
        let mut value = json!({"role": self.role, "content": self.content});
        if let Some(reasoning) = &self.reasoning {
            value["reasoning_content"] = json!(reasoning);
        }
        if !self.tool_calls.is_empty() {
            let function =
                |call: &ToolCall| json!({"name": call.name, "arguments": json!(call.arguments).to_string()});
            let call =
                |call: &ToolCall| json!({"id": call.id, "type": "function", "function": function(call)});
            value["tool_calls"] = self.tool_calls.iter().map(call).collect();
        }
        self.fields.iter().for_each(|(key, field)| value[key] = field.clone());
        value
    }
}

fn refuse_old(field: &Field, successor: &str) -> Result<()> {
    if field.value.is_null() { Ok(()) } else { Err(field.wrong(format!("is obsolete; use {successor}"))) }
}

fn message(field: &Field) -> Result<Message> {
    let mut fields = field.object()?.clone();
    let read = ["role", "content", "tool_calls", "reasoning_content"];
    fields.retain(|key, value| !value.is_null() && !read.contains(&key.as_str()));
    refuse_old(&field.get("function_call"), "tool_calls")?;
    let content = field.get("content");
    let parts = match content.value {
        Value::String(text) => vec![text.clone()],
        Value::Null | Value::Array(_) => content.list(part)?,
        _ => return Err(content.wrong("must be a string, a list of parts or null")),
    };
    let reasoning = REASONING.into_iter().find_map(|key| field.get(key).optional(Field::text).transpose());
    Ok(Message {
        role: standard(field.get("role").text()?),
        content: parts.join("\n"),
        parts: if parts.len() > 1 { parts } else { Vec::new() },
        reasoning: reasoning.transpose()?,
        tool_calls: field.get("tool_calls").list(call)?,
        fields,
    })
}

/// A template would take `User` for a role of its own.
fn standard(role: String) -> String {
    let mut known = ["system", "developer", "user", "assistant", "tool"].into_iter();
    known.find(|known| known.eq_ignore_ascii_case(role.trim())).map_or(role, String::from)
}

fn part(field: &Field) -> Result<String> {
    field.object()?;
    match field.get("type").text()?.as_str() {
        "text" => field.get("text").text(),
        kind => Err(field.wrong(format!("has the type {kind:?}, and only text is supported"))),
    }
}

fn call(field: &Field) -> Result<ToolCall> {
    let function = field.function()?;
    let given = function.get("arguments");
    // OpenAI sends JSON in a string, and templates expect it parsed.
    let arguments = match given.value {
        Value::String(text) if text.trim().is_empty() => Map::new(),
        Value::String(text) => serde_json::from_str(text)
            .map_err(|error| given.wrong(format!("must hold a JSON object: {error}")))?,
        _ => given.optional(Field::object)?.cloned().unwrap_or_default(),
    };
    let id = field.get("id").optional(Field::text)?.unwrap_or_default();
    Ok(ToolCall { id, name: function.get("name").text()?, arguments })
}

fn tool(field: &Field) -> Result<Tool> {
    let function = field.function()?;
    function.get("name").text()?;
    function.get("parameters").optional(Field::object)?;
    Ok(Tool(field.value.clone()))
}

fn tool_choice(field: &Field) -> Result<ToolChoice> {
    match field.value.as_str() {
        Some("auto") => Ok(ToolChoice::Auto),
        Some("none") => Ok(ToolChoice::None),
        Some("required") => Ok(ToolChoice::Required),
        _ if field.value.is_object() => field.function()?.get("name").text().map(ToolChoice::Named),
        _ => Err(field.wrong("must be \"auto\", \"none\", \"required\" or a function")),
    }
}
