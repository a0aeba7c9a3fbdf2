//! The grammar of a whole reply: free reasoning and content, and calls that are held to their schemas.

use super::lark::{ANY, BLANK, Lark, either, literal, without};
use super::syntax::{HARMONY_BODY, HARMONY_END, HARMONY_START};
use super::{Form, Start, pattern, values};
use crate::{Chat, Error, Result, Tokenizer, ToolChoice};

/// The white space that may come before a required call. It is bounded so that the call does come.
const GAP: &str = "/[ \\n]{0,4}/";

pub(super) fn of(form: &Form, chat: &Chat, tokenizer: &Tokenizer) -> Result<String> {
    let syntax = form.syntax;
    let mut lark = Lark::new(tokenizer, if syntax.is_numbered { "/[0-9]{1,6}/" } else { "/[A-Za-z0-9]{9}/" });
    let mut calls = Vec::new();
    for tool in &form.tools {
        let heads = either(syntax.heads.iter().map(|head| lark.spell(head, &literal(tool.name()))));
        let arguments = values::arguments(&mut lark, syntax.arguments, tool.parameters())
            .map_err(|problem| Error::Request(format!("the parameters of {:?}: {problem}", tool.name())))?;
        calls.push(format!("{heads} {arguments}"));
    }
    let call = (!calls.is_empty()).then(|| {
        let tails = either(syntax.tails.iter().map(|tail| lark.spell(tail, "")));
        lark.rule(&format!("{} {tails}", either(calls)))
    });
    let is_required = matches!(chat.tool_choice, ToolChoice::Required | ToolChoice::Named(_));
    let start = if syntax.has_channels {
        channels(&mut lark, form, call, is_required)
    } else {
        let is_single = chat.single_call || matches!(chat.tool_choice, ToolChoice::Named(_));
        let calls = call.map(|call| {
            let between = syntax.between.filter(|_| !is_single).map(|between| lark.spell(between, ""));
            let more = between.map(|between| format!("({between} {call})*")).unwrap_or_default();
            let (first, close) = (lark.spell(syntax.first, ""), lark.spell(syntax.close, ""));
            lark.rule(&format!("{first} {call} {more} {close}"))
        });
        format!("{} {}", reasoning(&mut lark, form), body(&mut lark, form, calls, is_required))
    };
    Ok(lark.finish(&start))
}

fn reasoning(lark: &mut Lark, form: &Form) -> String {
    let Some((open, close)) = form.reasoning.filter(|_| form.start != Start::Content) else {
        return String::new();
    };
    let thought = lark.spell_after(&without(ANY, close), close, "");
    if form.start == Start::Reasoning {
        return thought;
    }
    format!("({} {thought})?", lark.spell_after(GAP, open, ""))
}

/// What follows the reasoning.
fn body(lark: &mut Lark, form: &Form, calls: Option<String>, is_required: bool) -> String {
    let syntax = form.syntax;
    // Content must not begin with what the parser would take for something else.
    let mut content = without(ANY, syntax.open);
    if let Some((open, _)) = form.reasoning {
        content = format!("({content} & ~({BLANK} {} {ANY}))", literal(open));
    }
    let is_bare = syntax.is_bare && form.start != Start::Content;
    if is_bare && calls.is_some() {
        let names = lark.terminal(&either(form.tools.iter().map(|tool| literal(tool.name()))));
        let spaced = |c: char| {
            format!("{BLANK} {}", if c == pattern::NAME { names.clone() } else { literal(&c.to_string()) })
        };
        let heads =
            syntax.heads.iter().map(|head| Vec::from_iter(pattern::solid(head).map(spaced)).join(" "));
        content = format!("({content} & ~({} {ANY}))", either(heads));
    }
    let Some(calls) = calls else { return lark.terminal(&content) };
    let mut choices = Vec::from_iter(is_bare.then(|| calls.clone()));
    choices.push(format!(
        "{} {calls}",
        lark.spell_after(if is_required { GAP } else { &content }, syntax.open, "")
    ));
    choices.extend((!is_required).then(|| lark.terminal(&content)));
    either(choices)
}

/// Harmony: any number of messages of reasoning or commentary, and then a call or the answer.
fn channels(lark: &mut Lark, form: &Form, call: Option<String>, is_required: bool) -> String {
    let text = without(ANY, HARMONY_END);
    let next = lark.spell_after(&text, &[HARMONY_END, HARMONY_START].concat(), "");
    let mut header = |channel| lark.spell(&format!("<|channel|>{channel}{HARMONY_BODY}"), "");
    let [analysis, commentary, answer] = ["analysis", "commentary", "final"].map(&mut header);
    let (mut notes, mut ends) = (vec![analysis], Vec::from_iter(call));
    if !is_required {
        notes.push(commentary);
        ends.push(format!("{answer} {}", lark.terminal(&text)));
    }
    let messages = format!("({} {next})* {}", either(notes), either(ends));
    match form.start {
        Start::Content if is_required => format!("{next} {messages}"),
        Start::Content => lark.terminal(&text),
        _ => messages,
    }
}
