//! Finds what a template can do by rendering small conversations, which is surer than reading its source.

use serde_json::json;

use super::compiled::{Compiled, Forms, ROLES};
use super::{Chat, Message, Tool, ToolCall};
use crate::reply::syntax::{self, Syntax};

pub(crate) struct Abilities {
    pub(super) forms: Forms,
    /// Whether it shows each of these.
    pub(super) system: bool,
    pub(super) tools: bool,
    pub(super) calls: bool,
    pub(super) results: bool,
    /// How the model writes calls: as the template does, or in the generic way if that is none that we know.
    pub syntax: &'static Syntax,
}

impl Abilities {
    pub(super) fn of(template: &Compiled) -> Self {
        const PROBE: &str = "ProbeOneProbeTwo";
        let (name, key, value) = syntax::SAMPLE;
        let arguments = [(key.into(), value.into())].into_iter().collect();
        let call = ToolCall { id: syntax::plain_id(0), name: name.into(), arguments };
        let properties = json!({key: {"type": "string", "description": "Any text."}});
        let parameters = json!({"type": "object", "properties": properties, "required": [key]});
        let tool = Tool::new(name, "ProbeTool", parameters);

        // A conversation in which the message of one role holds the probe.
        let render = |role: &str, forms: Forms| {
            let parts = vec![PROBE[..8].into(), PROBE[8..].into()];
            let (probe, user) = (Message { parts, ..Message::new(role, PROBE) }, Message::user("Hello"));
            let messages = match role {
                "system" => vec![probe, user],
                "user" => vec![probe],
                "assistant" => vec![user.clone(), probe, user],
                _ => {
                    let asks = Message { tool_calls: vec![call.clone()], ..Message::assistant("") };
                    vec![user, asks, Message { fields: Message::tool(&call, "").fields, ..probe }]
                }
            };
            let chat = Chat { tools: vec![tool.clone()], ..Chat::new(messages) };
            template.render(&chat, forms, &[]).map(|text| without_spaces(&text)).unwrap_or_default()
        };
        let mut forms = Forms::default();
        let mut whole = ROLES.map(|role| render(role, forms));
        if whole[3].is_empty() {
            whole[3] = render("tool", Forms { text_arguments: true, ..forms });
            forms.text_arguments = !whole[3].is_empty();
        }
        let in_parts = Forms { parts: [true; 4], ..forms };
        forms.parts = std::array::from_fn(|role| {
            whole[role].contains(PROBE) && render(ROLES[role], in_parts) == whole[role]
        });

        let [system, user, _, tool] = whole;
        let known = syntax::KNOWN.iter().find(|syntax| tool.contains(&without_spaces(&syntax.sample())));
        // Harmony's replies have channels, even under a template that knows no tools.
        let has_channels = user.ends_with(syntax::HARMONY_START) && template.mentions("<|return|>");
        Self {
            forms,
            system: system.contains(PROBE),
            tools: user.contains("ProbeTool"),
            calls: known.is_some(),
            results: tool.contains(PROBE),
            syntax: known.unwrap_or(if has_channels { &syntax::HARMONY } else { &syntax::GENERIC }),
        }
    }
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}
