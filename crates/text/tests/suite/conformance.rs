//! Published vocabularies and templates, against llama.cpp's ids and transformers' renderings.

use std::collections::BTreeMap;
use std::fs;

use oxherd_gguf::{Gguf, LoadMode};
use oxherd_text::{ChatTemplate, Message};

use crate::{PLAIN, json_fixture, sentencepiece, test_data, tokenizer};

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
    type Expected = (Vec<Vec<(String, String)>>, BTreeMap<String, Vec<Option<String>>>);
    let (conversations, hashes): Expected = json_fixture("templates.json");
    let folder = test_data("templates");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), hashes.len());
    let metadata = sentencepiece();
    let mut wrong = Vec::new();
    for (name, hashes) in hashes {
        let source = fs::read_to_string(folder.join(&name)).unwrap().replace("strftime_now(", "(");
        let template = ChatTemplate::new(&source).unwrap().with_tokens_of(&metadata).unwrap();
        for (turns, expected) in conversations.iter().zip(hashes) {
            let messages: Vec<_> = turns.iter().map(|(role, content)| Message::new(role, content)).collect();
            let rendered = template.render(&messages, true);
            // Where transformers raises, a rendering and an error are both acceptable.
            if expected.is_some() && rendered.as_deref().ok().map(fnv_1a) != expected {
                wrong.push(format!("{name}: {rendered:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn fnv_1a(text: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    format!("{:016x}", text.bytes().fold(0xCBF2_9CE4_8422_2325, step))
}
