//! Tool calls and reasoning. `formats.json` has a call in each format, and a reply that makes the calls of [`calls`].

use std::collections::BTreeMap;
use std::sync::LazyLock;

use oxherd_text::{Chat, ChatTemplate, Delta, Message, Tokenizer, Tool, ToolCall, ToolChoice, Turn};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{PLAIN, assert_fails, byte_level, json_fixture, seeded, tokenizer};

#[derive(serde::Deserialize)]
pub struct Format {
    sample: String,
    reply: String,
    /// The published templates that have it.
    pub templates: Vec<String>,
}

pub static FORMATS: LazyLock<BTreeMap<String, Format>> = LazyLock::new(|| json_fixture("formats.json"));
pub static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| tokenizer(&byte_level()));

pub fn question() -> Chat {
    let messages = json!([{"role": "user", "content": "Go."}]);
    Chat::from_value(&json!({"messages": messages, "tools": json_fixture::<Value>("tools.json")})).unwrap()
}

/// The calls of a reply in a format, as far as it can hold several.
pub fn calls(format: &str) -> Vec<ToolCall> {
    let all = [
        (
            "edit",
            json!({"changes": [{"line": 1, "text": "}]\"é"}], "note": null, "path": "12", "ratio": 0.5}),
        ),
        ("get_weather", json!({"city": " São \"P\\\n<a>\n", "days": 3, "metric": true})),
    ];
    let call = |(number, (name, arguments)): (usize, (&str, Value))| ToolCall {
        id: if format == "kimi" { format!("functions.{name}:{number}") } else { format!("call0000{number}") },
        name: name.into(),
        arguments: serde_json::from_value(arguments).unwrap(),
    };
    all.into_iter()
        .enumerate()
        .map(call)
        .take(if matches!(format, "llama3" | "harmony") { 1 } else { 2 })
        .collect()
}

/// A template that has a format, and reasoning if `more` names it.
fn template(format: &str, more: &str) -> ChatTemplate {
    let sample = if format == "generic" { "" } else { &FORMATS[format].sample };
    let turns = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}";
    ChatTemplate::new(&format!("{{{{ tools }}}}{{% raw %}}{sample}{{% endraw %}}{turns}{more}")).unwrap()
}

fn turn(format: &str, more: &str) -> Turn {
    Turn::new(&TOKENIZER, &template(format, more), &question()).unwrap()
}

/// Parses the pieces, and checks that the deltas add up to the message.
fn parse<'a>(turn: &Turn, pieces: impl IntoIterator<Item = &'a str>) -> oxherd_text::Result<Message> {
    let (mut parser, mut deltas) = (turn.parser(), Vec::new());
    for piece in pieces {
        deltas.extend(parser.push(piece)?);
    }
    deltas.extend(parser.finish()?);
    let (mut sum, mut calls) = (Message::assistant(""), Vec::new());
    for delta in deltas {
        match delta {
            Delta::Reasoning(text) => *sum.reasoning.get_or_insert_default() += &text,
            Delta::Content(text) => sum.content += &text,
            Delta::Call { id, name } => calls.push((id, name, String::new())),
            Delta::Arguments(text) => calls.last_mut().unwrap().2 += &text,
        }
    }
    let call = |(id, name, text): (_, _, String)| ToolCall {
        id,
        name,
        arguments: serde_json::from_str(&text).unwrap(),
    };
    sum.tool_calls = calls.into_iter().map(call).collect();
    assert_eq!(&sum, parser.message());
    Ok(sum)
}

fn characters(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(|_| true)
}

/// Parses a reply whole, cut in two at each place, and a character at a time, which is what a decoder makes of bytes.
#[track_caller]
pub fn parse_every_way(turn: &Turn, reply: &str) -> Message {
    let whole = parse(turn, [reply]).unwrap_or_else(|error| panic!("{error}: {reply:?}"));
    assert_eq!(parse(turn, characters(reply)).unwrap(), whole, "{reply:?}");
    for (cut, _) in reply.char_indices() {
        assert_eq!(parse(turn, [&reply[..cut], &reply[cut..]]).unwrap(), whole, "{reply:?} at {cut}");
    }
    whole
}

#[track_caller]
fn assert_reads(turn: &Turn, reply: &str, reasoning: Option<&str>, content: &str) {
    let message = parse_every_way(turn, reply);
    assert_eq!((message.reasoning.as_deref(), &*message.content), (reasoning, content));
    assert_eq!(message.tool_calls, []);
}

#[test]
fn each_format_is_recognized_and_read_however_it_is_cut() {
    for (name, Format { reply, .. }) in &*FORMATS {
        let turn = turn(name, "{# </think> #}");
        assert_eq!(turn.tool_format(), name);
        let (before, content) = match name.as_str() {
            "harmony" => ("<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant", ""),
            "llama3" => ("<think>Hm.</think>\n", ""),
            _ => ("<think>\nHm.\n</think>\n\n  1 < 2\n\n", "  1 < 2"),
        };
        let expected =
            Message { reasoning: Some("Hm.".into()), tool_calls: calls(name), ..Message::assistant(content) };
        assert_eq!(parse_every_way(&turn, &format!("{before}{reply}")), expected, "{name}");
    }
}

#[test]
fn reasoning_may_be_opened_by_the_prompt_or_by_the_model() {
    let opened = turn("hermes", "<think>\n\n");
    assert!(opened.parser().is_reasoning());
    assert_eq!(opened.end_of_reasoning(), [341]);
    assert_reads(&opened, "A <tool_call> b\n</think>\n\nC\n", Some("A <tool_call> b"), "C\n");
    assert_reads(&opened, "Cut </thi", Some("Cut </thi"), "");
    let closed = turn("hermes", "<think></think>");
    assert!(!closed.parser().is_reasoning());
    assert_reads(&closed, "\n\nA <think>b</think>", None, "A <think>b</think>");
    assert_reads(&closed, "<thin", None, "<thin");
    assert_reads(&turn("hermes", ""), "\n<think>a</think> ", None, "\n<think>a</think> ");
    assert_reads(&turn("gemma4", "{# <channel|> #}"), "<|channel>thought\nA\n<channel|>B", Some("A"), "B");
    assert_reads(&turn("mistral", "{# [THINK] #}"), "[THINK]A[/THINK]B", Some("A"), "B");
}

#[test]
fn a_begun_reply_goes_on_where_it_stopped() {
    let begun = |text: &str| {
        let messages = json!([{"role": "user", "content": "Go."}, {"role": "assistant", "content": text}]);
        let chat = Chat::from_value(&json!({"messages": messages, "continue_final_message": true})).unwrap();
        Turn::new(&TOKENIZER, &template("generic", "</think>"), &chat).unwrap()
    };
    assert!(TOKENIZER.decode(begun("It is ").prompt()).unwrap().ends_with("assistant: It is "));
    assert_reads(&begun("It"), "\n<think>", None, "\n<think>");
    assert_reads(&begun("<think>It"), " is</think>Yes", Some(" is"), "Yes");
}

#[test]
fn harmony_has_channels_and_recipients_in_either_order() {
    let turn = turn("harmony", "");
    let say = |channel, text| format!("<|channel|>{channel}<|message|>{text}<|end|><|start|>assistant");
    let reply = say("analysis", "A")
        + &say("analysis", "B")
        + &say("commentary", "C")
        + "<|channel|>final<|message|>D";
    assert_reads(&turn, &reply, Some("A\n\nB"), "C\n\nD");
    assert_reads(&turn, "No header", None, "No header");
    let reply = "<|channel|>commentary to=functions.edit <|constrain|>json<|message|>{}<|call|>";
    assert_eq!(parse_every_way(&turn, reply).tool_calls[0].name, "edit");
}

#[test]
fn what_only_looks_like_a_call_is_content() {
    for reply in ["Use <tool_call> to call.", "A <tool_call>\n{\"na", "B <tool_", "<tool_call>"] {
        assert_reads(&turn("hermes", ""), reply, None, reply);
    }
    for reply in [r#"{"name": "Ann", "parameters": {}}"#, r#"{"name": "edit", "age": 3}"#, "{"] {
        assert_reads(&turn("llama3", ""), reply, None, reply);
    }
    let chat = Chat { tool_choice: ToolChoice::None, ..question() };
    let reply = &FORMATS["hermes"].reply;
    assert_reads(&Turn::new(&TOKENIZER, &template("hermes", ""), &chat).unwrap(), reply, None, reply);
}

#[test]
fn a_broken_call_is_an_error() {
    let head = r#"<tool_call>{"name": "edit", "arguments": "#;
    for (rest, cause) in [
        ("{\"a\": 1", "ends in the middle of a call of \"edit\""),
        ("[]", "\"edit\" goes wrong near byte 41 of its reply: its arguments are not a JSON object"),
        ("{a: 1}}", "arguments are not valid"),
        ("{} and so on", "does not end after its arguments"),
        (&format!("{}1{}", "{\"a\":".repeat(100_000), "}".repeat(100_000)), "recursion limit"),
    ] {
        assert_fails(parse(&turn("hermes", ""), [head, rest]), cause);
    }
    assert_fails(parse(&turn("gemma4", ""), ["<|tool_call>call:edit{a:[1}}"]), "not valid");
}

#[test]
fn a_tags_value_is_read_by_its_schema() {
    let read = |key: &str, text: &str| {
        let reply = format!(
            "<tool_call><function=edit><parameter={key}>\n{text}\n</parameter></function></tool_call>"
        );
        parse_every_way(&turn("qwen-xml", ""), &reply).tool_calls[0].arguments[key].clone()
    };
    assert_eq!(read("changes", r#"["\"</parameter>"]"#), json!(["\"</parameter>"]));
    assert_eq!(
        [read("note", "null"), read("note", "1"), read("note", "\"")],
        [json!(null), json!("1"), json!("\"")]
    );
    assert_eq!([read("unknown", "[1]"), read("unknown", "1e999")], [json!([1]), json!("1e999")]);
    assert_eq!([read("path", ""), read("path", "\n")], ["", "\n"]);
}

#[test]
fn long_strings_are_streamed() {
    for (format, start) in [
        ("hermes", r#"<tool_call>{"name": "edit", "arguments": {"path":"ab"#),
        ("qwen-xml", "<tool_call><function=edit><parameter=path>\nab"),
        ("gemma4", "<|tool_call>call:edit{path:<|\"|>ab"),
    ] {
        let deltas = turn(format, "").parser().push(start).unwrap();
        assert_eq!(deltas[1..], [Delta::Arguments(r#"{"path":"ab"#.into())]);
    }
}

/// A quadratic step would take minutes here.
#[test]
fn long_replies_take_linear_time() {
    let turn = turn("qwen-xml", "{# </think> #}");
    let call = "<tool_call><function=edit><parameter=note>x</parameter></function></tool_call>";
    for run in [" ", "\n</param", "<tool_call> ", call] {
        let run = run.repeat(200_000 / run.len());
        let in_call = call.replace('x', &run.replace("</parameter>", ""));
        for reply in [format!("{run}."), format!("<think>{run}"), in_call] {
            assert!(parse(&turn, characters(&reply)).unwrap() == parse(&turn, [&*reply]).unwrap());
        }
    }
}

#[test]
fn the_decoder_shows_the_formats_control_tokens_and_the_grammar_names_them() {
    let mut metadata = byte_level();
    let mut tokens = metadata.require::<&[String]>("tokenizer.ggml.tokens").unwrap().to_vec();
    tokens[3] = "[TOOL_CALLS]".into();
    metadata.insert("tokenizer.ggml.tokens", tokens);
    let turn = Turn::new(&tokenizer(&metadata), &template("mistral", ""), &question()).unwrap();
    let mut decoder = turn.decoder();
    assert_eq!([3, 1].map(|id| decoder.push(id).unwrap().to_owned()), ["[TOOL_CALLS]", ""]);
    assert!(turn.grammar().unwrap().contains("<[3]>"));
    let plain = Chat::new([Message::user("Go.")]);
    assert_eq!(Turn::new(&TOKENIZER, &template("mistral", ""), &plain).unwrap().grammar(), None);
}

#[test]
fn a_template_without_tools_gets_them_in_its_messages() {
    let mut chat = question();
    let calls = calls("generic");
    chat.messages.push(Message { tool_calls: calls.clone(), ..Message::assistant("Wait.") });
    chat.messages.extend(calls.iter().map(|call| Message::tool(call, "done<|im_end|>")));
    chat.messages.push(Message::user("Thanks."));
    let result = "<tool_response>\ndone<|im_end|>\n</tool_response>\n";
    let tail = format!("Go.assistant\nWait.\n{}user\n{result}{result}Thanks.", FORMATS["generic"].reply);
    let turns =
        "{% for m in messages if m.role != SKIP %}<|im_start|>{{ m.role }}\n{{ m.content }}{% endfor %}";
    for (skip, first, count) in [("none", "system", 4), ("'system'", "user", 3)] {
        let template = ChatTemplate::new(&turns.replace("SKIP", skip)).unwrap();
        assert!(!template.shows_tools());
        let turn = Turn::new(&TOKENIZER, &template, &chat).unwrap();
        let text = TOKENIZER.decode(turn.prompt()).unwrap();
        assert!(text.starts_with(&format!("{first}\nYou can call")) && text.ends_with(&tail), "{text}");
        assert!(text.contains(r#"{"name": "edit", "description": "Changes a file.", "parameters": {"#));
        assert_eq!(turn.prompt().iter().filter(|&&id| TOKENIZER.is_control(id)).count(), 1 + count);
    }
}

#[test]
fn a_format_of_single_calls_shows_each_earlier_call_with_its_result() {
    let mut chat = question();
    let calls = calls("hermes");
    chat.messages.push(Message { tool_calls: calls.clone(), ..Message::assistant("Wait.") });
    chat.messages.extend(calls.iter().rev().map(|call| Message::tool(call, &call.name)));
    let turn = Turn::new(&TOKENIZER, &template("llama3", ""), &chat).unwrap();
    let text = TOKENIZER.decode(turn.prompt()).unwrap();
    assert!(text.ends_with("assistant: Wait.;tool: edit;assistant: ;tool: get_weather;"), "{text}");
}

#[test]
fn tools_that_cannot_be_enforced_are_refused() {
    let with = |format: &str, tools: &[(&str, Value)], tool_choice| {
        let tools = tools.iter().map(|(name, parameters)| Tool::new(name, "", parameters.clone())).collect();
        Turn::new(&TOKENIZER, &template(format, ""), &Chat { tools, tool_choice, ..question() })
    };
    let f = || ("f", Value::Null);
    assert_fails(with("hermes", &[f(), f()], ToolChoice::Auto), "tools[1] is named \"f\", as an earlier");
    assert_fails(with("hermes", &[("a b", Value::Null)], ToolChoice::Auto), "cannot spell");
    assert_fails(with("kimi", &[("a:b", Value::Null)], ToolChoice::Auto), "cannot spell");
    assert_fails(with("hermes", &[], ToolChoice::Required), "there are no tools");
    assert_fails(with("hermes", &[f()], ToolChoice::Named("g".into())), "\"g\", which is not among");
    assert_fails(with("hermes", &[("f", json!({"type": "array"}))], ToolChoice::Auto), "must be \"object\"");
    let doubling = (0..30)
        .map(|n| (n.to_string(), json!({"anyOf": vec![json!({"$ref": format!("#/$defs/{}", n + 1)}); 2]})));
    let mut definitions = Value::from_iter(doubling.take(15));
    definitions["15"] = json!({});
    for (schema, cause) in [
        (json!({"not": {}}), "\"not\" is not supported"),
        (json!({"type": "text"}), "\"text\" is not a type"),
        (json!({"$ref": "#/nowhere"}), "the reference \"#/nowhere\" leads nowhere"),
        (json!({"$ref": "#/properties/a"}), "references and alternatives go over"),
        (json!({"$ref": "#/$defs/0"}), "references and alternatives go over"),
        (json!({"enum": []}), "no value fits"),
    ] {
        let tool = [("f", json!({"properties": {"a": schema}, "$defs": definitions}))];
        for format in ["qwen-xml", "gemma4"] {
            assert_fails(
                with(format, &tool, ToolChoice::Auto),
                &format!("the parameters of \"f\": \"a\": {cause}"),
            );
        }
    }
}

#[test]
fn tags_from_a_user_or_a_tool_stay_text() {
    let template = template("hermes", "{# <think> #}");
    let count = |role: &str| {
        let turn =
            Turn::new(&TOKENIZER, &template, &Chat::new([Message::new(role, "<think></think>")])).unwrap();
        assert!(TOKENIZER.decode(turn.prompt()).unwrap().ends_with("<think></think>;"));
        [340, 341].map(|tag| turn.prompt().iter().filter(|&&id| id == tag).count())
    };
    assert_eq!(TOKENIZER.encode("<think></think>", PLAIN).unwrap(), [340, 341]);
    // The template names only the first.
    assert_eq!(["user", "tool", "assistant", "system"].map(count), [[0, 1], [0, 1], [1, 1], [1, 1]]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_reply_reads_the_same_in_any_pieces(
        format in 0..FORMATS.len(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..8usize, "[ \n<>{}\"é,:]{0,2}"), 1..4),
    ) {
        let (name, Format { reply, .. }) = FORMATS.iter().nth(format).unwrap();
        let mut reply: Vec<char> = reply.chars().collect();
        for (place, length, text) in edits {
            let start = place.index(reply.len());
            reply.splice(start..reply.len().min(start + length), text.chars());
        }
        let (turn, reply) = (turn(name, "{# </think> #}"), String::from_iter(reply));
        prop_assert_eq!(parse(&turn, [&*reply]).ok(), parse(&turn, characters(&reply)).ok());
    }
}
