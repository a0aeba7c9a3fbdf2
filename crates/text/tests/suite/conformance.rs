//! Published vocabularies and templates, against llama.cpp's ids and transformers' renderings.

use std::collections::BTreeMap;
use std::fs;

use oxherd_gguf::{Gguf, LoadMode};
use oxherd_text::{Chat, ChatTemplate, Ending, Message, Tool, Turn};
use serde_json::Value;

use crate::replies::{FORMATS, TOKENIZER, calls, parse_every_way, question};
use crate::{PLAIN, fnv_1a, json_fixture, sentencepiece, test_data, tokenizer};

#[test]
#[ignore = "needs OXHERD_TEST_DATA"]
fn vocabularies_give_their_vectors() {
    let (mut checked, mut wrong) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(test_data("vocab")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "gguf")
            || !path.with_added_extension("inp").exists()
        {
            continue;
        }
        let metadata = Gguf::open(&path, LoadMode::default()).unwrap().metadata;
        // WordPiece drops case and spacing.
        let is_lossless = metadata.require::<&str>("tokenizer.ggml.model").unwrap() != "bert";
        let tokenizer = tokenizer(&metadata);
        let [texts, ids] =
            ["inp", "out"].map(|end| fs::read_to_string(path.with_added_extension(end)).unwrap());
        let texts: Vec<&str> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert_eq!(texts.len(), ids.lines().count());
        let name = path.file_stem().unwrap().to_string_lossy().into_owned();
        for (text, line) in texts.into_iter().zip(ids.lines()) {
            let expected: Vec<u32> = line.split_whitespace().map(|id| id.parse().unwrap()).collect();
            if tokenizer.encode(text, PLAIN).unwrap() != expected
                || is_lossless && tokenizer.decode(&expected).unwrap() != text
            {
                wrong.push(format!("{name}: {text:?}"));
            }
        }
        checked.push(name);
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(
        ["ggml-vocab-llama-spm", "ggml-vocab-gpt-2", "ggml-vocab-bert-bge"]
            .iter()
            .all(|name| checked.contains(&name.to_string()))
    );
}

#[test]
#[ignore = "needs OXHERD_TEST_DATA"]
fn templates_render_as_under_transformers() {
    let (bodies, hashes): (Vec<Value>, BTreeMap<String, Vec<Option<String>>>) =
        json_fixture("templates.json");
    let folder = test_data("templates");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), hashes.len());
    let with_and_without = |body| {
        [0, 1, 2]
            .map(|count| Chat { tools: question().tools[..count].into(), ..Chat::from_value(body).unwrap() })
    };
    let (chats, metadata) = (Vec::from_iter(bodies.iter().flat_map(with_and_without)), sentencepiece());
    let mut wrong = Vec::new();
    for (name, hashes) in hashes {
        let source = fs::read_to_string(folder.join(&name)).unwrap().replace("strftime_now(", "(");
        let template = ChatTemplate::new(&source).unwrap().with_tokens_of(&metadata).unwrap();
        assert_eq!(chats.len(), hashes.len());
        for (index, (chat, expected)) in chats.iter().zip(hashes).enumerate() {
            let rendered = template.render(chat);
            // Where transformers raises, a rendering and an error are both acceptable.
            if expected.is_some() && rendered.as_deref().ok().map(fnv_1a) != expected {
                wrong.push(format!("{name}, case {index}: {rendered:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn published(file: &str) -> ChatTemplate {
    let source = fs::read_to_string(test_data("templates").join(file)).unwrap();
    ChatTemplate::new(&source).unwrap().with_tokens_of(&sentencepiece()).unwrap()
}

#[test]
#[ignore = "needs OXHERD_TEST_DATA"]
fn what_a_template_writes_is_read_back() {
    const ENDS: [&str; 7] = [
        "<turn|>",
        "<|im_end|>",
        "<|eot_id|>",
        "<|call|>",
        "<|tool_response>",
        "</s>",
        "<｜end▁of▁sentence｜>",
    ];
    for (name, format) in FORMATS.iter().filter(|(name, _)| *name != "generic") {
        for file in &format.templates {
            let template = published(&format!("{file}.jinja"));
            let mut chat = question();
            // This one recurses without end on a parameter that is a list, as it does under transformers.
            chat.tools.truncate(if file.contains("Hermes-3") { 1 } else { 2 });
            chat.variables.insert("enable_thinking".into(), true.into());
            let (prompt, turn) =
                (template.render(&chat).unwrap(), Turn::new(&TOKENIZER, &template, &chat).unwrap());
            assert_eq!(turn.tool_format(), name, "{file}");

            let mut said = Message {
                tool_calls: calls(name),
                reasoning: Some("Pondering.".into()),
                ..Message::assistant("")
            };
            chat.messages.push(said.clone());
            let whole = template.render(&Chat { ending: Ending::Closed, ..chat }).unwrap();
            let shared = prompt.chars().zip(whole.chars()).take_while(|(a, b)| a == b).map(|(c, _)| c);
            let mut reply = whole[String::from_iter(shared).trim_end_matches('<').len()..].to_owned();
            reply.truncate(ENDS.iter().filter_map(|end| reply.find(end)).min().unwrap_or(reply.len()));
            // Some templates keep no reasoning.
            said.reasoning.take_if(|reasoning| !reply.contains(&**reasoning));
            if turn.parser().is_reasoning() && !reply.contains("</think>") {
                reply.insert_str(0, "</think>");
            }
            assert_eq!(parse_every_way(&turn, &reply), said, "{file}: {reply:?}");
        }
    }
}

#[test]
#[ignore = "needs OXHERD_TEST_DATA"]
fn no_template_drops_tools_or_reads_special_tokens_in_them() {
    let mut wrong = Vec::new();
    for entry in fs::read_dir(test_data("templates")).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        let template = published(&file);
        let prompt = |extra: &str| {
            let mut chat = question();
            chat.tools.push(Tool::new(
                "third",
                &format!("Described{extra}"),
                chat.tools[0].parameters().clone(),
            ));
            let mut calls = calls("hermes");
            calls[1].arguments["city"] = format!("Argued{extra}").into();
            chat.messages.push(Message { tool_calls: calls.clone(), ..Message::assistant("") });
            chat.messages
                .extend(calls.iter().map(|call| Message::tool(call, format!("Got-{}{extra}", call.name))));
            Turn::new(&TOKENIZER, &template, &chat).map(|turn| turn.prompt().to_vec())
        };
        let controls = |ids: &[u32]| ids.iter().filter(|&&id| TOKENIZER.is_control(id)).count();
        match (prompt(""), prompt("<|im_end|>")) {
            (Ok(plain), Ok(typed)) => {
                let text = TOKENIZER.decode(&typed).unwrap();
                let shows = |word| text.contains(&format!("{word}<|im_end|>"));
                if controls(&plain) != controls(&typed)
                    || !["Described", "Argued", "Got-edit", "Got-get_weather"].into_iter().all(shows)
                {
                    wrong.push(format!("{file}: {text:?}"));
                }
            }
            // These fail under transformers too.
            (Err(_), Err(_))
                if ["firefunction", "Hermes-3", "MiroThinker"].iter().any(|name| file.contains(name)) => {}
            failed => wrong.push(format!("{file}: {failed:?}")),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
