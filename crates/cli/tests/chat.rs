//! The chat of `oxherd run`, with its lines from a pipe.

use serde_json::{Value, json};

use crate::Desk;

const CHAT: &str = "run -m m.gguf -i --regex ok -sys be";

fn contents(desk: &Desk, name: &str) -> Vec<Value> {
    let body: Value = serde_json::from_slice(&desk.read(name)).unwrap();
    body["messages"].as_array().unwrap().iter().map(|message| message["content"].clone()).collect()
}

#[test]
fn a_conversation_is_saved_cleared_and_loaded() {
    let desk = Desk::new();
    let typed = "a\\\r\nb\n\n\"\"\"\n/c\n\nd\\\n\"\"\"\n//help\n/save one\n/clear\n/etc/x\n/save two\n/load one\ne\n/save one\n/exit\nf\n";
    assert_eq!(desk.pipe(CHAT, typed).ok(), "ok\n".repeat(5));
    assert_eq!(
        json!(contents(&desk, "one")),
        json!(["be", "a\nb", "ok", "/c\n\nd\\", "ok", "/help", "ok", "e", "ok"])
    );
    assert_eq!(json!(contents(&desk, "two")), json!(["be", "/etc/x", "ok"]));
    assert!(desk.run("template -m m.gguf -f two").ok().contains("user\n/etc/x"));
}

#[test]
fn a_slip_costs_neither_the_chat_nor_a_file() {
    let desk = Desk::new();
    let model = desk.read("m.gguf");
    let outcome =
        desk.pipe(&format!("{CHAT} -p a"), "/save m.gguf\n/load missing\n/save\n/nothing\n/help\nb\n");
    for cause in ["not a conversation", "cannot read missing", "needs a file", "no /nothing", "/save FILE"] {
        assert!(outcome.err.contains(cause), "{outcome:?}");
    }
    assert_eq!((outcome.ok().as_str(), desk.read("m.gguf")), ("ok\nok\n", model));
}

#[test]
fn a_full_context_drops_old_turns_only_if_asked() {
    let (desk, typed) = (Desk::new(), "a\n".repeat(6));
    let outcome = desk.pipe(&format!("{CHAT} -c 90"), &typed);
    assert!(outcome.err.contains("do not fit") && !outcome.err.contains("dropped"), "{outcome:?}");
    let outcome = desk.pipe(&format!("{CHAT} -c 90 --context-shift"), &typed);
    assert!(outcome.err.contains("dropped") && outcome.out == "ok\n".repeat(6), "{outcome:?}");
}

#[test]
fn a_raw_chat_extends_one_text() {
    let outcome = Desk::new()
        .pipe("run -m m.gguf -if -p a --in-prefix b --in-suffix c -l 264+99 -e -r d\\x20d", "e\nf\n");
    // Each turn adds a prefix, a word, a line feed, a suffix, and the two tokens that make the stop string.
    assert!(
        outcome.err.contains("prompt: 6 tokens,") && outcome.err.contains("prompt: 5 tokens after 7 cached"),
        "{outcome:?}"
    );
}
