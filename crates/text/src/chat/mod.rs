//! Conversations to prompts.

mod adapt;
mod builtin;
mod compiled;
mod encode;
mod json;
mod list;
mod probe;
mod python;
mod request;
mod template;

pub(crate) use encode::encode;
pub use encode::encode_chat;
use serde_json::{Map, Value};
pub use template::ChatTemplate;
pub(crate) use template::RWKV_TEMPLATE;

/// A conversation, and what its next reply may be. [`Chat::from_json`] reads one from an OpenAI chat body.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chat {
    /// The turns so far.
    pub messages: Vec<Message>,
    /// What the model may call.
    pub tools: Vec<Tool>,
    /// Whether it must.
    pub tool_choice: ToolChoice,
    /// Whether a reply may hold only one call.
    pub single_call: bool,
    /// More variables for the template, such as `enable_thinking`.
    pub variables: Map<String, Value>,
    /// Where the prompt stops.
    pub ending: Ending,
}

impl Chat {
    /// A conversation with no tools, ready for a reply.
    pub fn new(messages: impl Into<Vec<Message>>) -> Self {
        Self { messages: messages.into(), ..Self::default() }
    }
}

/// Where a prompt stops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// Where the model's reply begins.
    #[default]
    Reply,
    /// After the last message.
    Closed,
    /// After the last message's text, for the model to continue.
    Open,
}

/// Which calls a reply may hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// Any, or none.
    #[default]
    Auto,
    /// None. The model still sees the tools.
    None,
    /// At least one.
    Required,
    /// One, of the tool with this name.
    Named(String),
}

/// A function that the model may call.
#[derive(Clone, Debug, PartialEq)]
pub struct Tool(Value);

impl Tool {
    /// A tool whose arguments follow the JSON Schema `parameters`.
    pub fn new(name: &str, description: &str, parameters: Value) -> Self {
        let function =
            serde_json::json!({"name": name, "description": description, "parameters": parameters});
        Self(serde_json::json!({"type": "function", "function": function}))
    }

    /// The name that calls use.
    pub fn name(&self) -> &str {
        self.function()["name"].as_str().unwrap_or_default()
    }

    /// The JSON Schema of its arguments, or null if it takes none.
    pub fn parameters(&self) -> &Value {
        &self.function()["parameters"]
    }

    fn function(&self) -> &Value {
        self.0.get("function").unwrap_or(&self.0)
    }
}

/// The model's request to run a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolCall {
    /// What the result refers to it by. It may be empty.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments.
    pub arguments: Map<String, Value>,
}

/// One turn of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// Who speaks: `system`, `developer`, `user`, `assistant`, `tool`, or another role that the template knows.
    pub role: String,
    /// What they say.
    pub content: String,
    /// The same in parts, if it came in several. A template that reads parts gets these instead.
    pub parts: Vec<String>,
    /// What the assistant thought first.
    pub reasoning: Option<String>,
    /// The assistant's calls.
    pub tool_calls: Vec<ToolCall>,
    /// Anything else, such as `name` or `tool_call_id`, which the template gets as it is.
    pub fields: Map<String, Value>,
}

impl Message {
    /// A message with any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), ..Self::default() }
    }

    /// Instructions for the model.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// A message from the user.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// An earlier reply from the model.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// The result of a call.
    pub fn tool(call: &ToolCall, content: impl Into<String>) -> Self {
        let fields = [("tool_call_id".into(), call.id.as_str().into())].into_iter().collect();
        Self { fields, ..Self::new("tool", content) }
    }
}
