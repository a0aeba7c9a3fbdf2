use oxherd_gguf::Metadata;
use oxherd_text::{has_tokenizer, vocabulary_from_checkpoint};
use serde_json::{Value, json};

use crate::{
    PROMPT, ROWS, assert_fails, byte_level, convert, fixture, folder_of, json_fixture, sentencepiece,
    tokenizer,
};

fn bytes(value: &Value) -> Vec<u8> {
    serde_json::to_vec_pretty(value).unwrap()
}

/// Converts the byte-level fixture with one of its values replaced.
fn convert_changed(pointer: &str, value: Value) -> oxherd_text::Result<Metadata> {
    let mut file: Value = json_fixture("byte_level.json");
    *file.pointer_mut(pointer).unwrap() = value;
    convert(&[("tokenizer.json", &bytes(&file))])
}

#[test]
fn each_format_gives_its_own_librarys_ids() {
    let expected: Value = json_fixture("ids.json");
    let byte_fallback = convert(&[("tokenizer.json", &fixture("byte_fallback.json"))]).unwrap();
    for (metadata, key) in
        [(byte_level(), "byte_level"), (sentencepiece(), "sentencepiece"), (byte_fallback, "sentencepiece")]
    {
        let tokenizer = tokenizer(&metadata);
        assert_eq!(tokenizer.vocab_size(), ROWS);
        assert_eq!(tokenizer.token_bytes(399).unwrap(), b"");
        for (index, text) in expected["texts"].as_array().unwrap().iter().enumerate() {
            let ids = tokenizer.encode(text.as_str().unwrap(), PROMPT).unwrap();
            assert_eq!(json!(ids), expected[key][index], "{key}: {text}");
        }
    }
}

#[test]
fn the_pre_tokenizer_is_found_by_its_patterns() {
    let name = |result: oxherd_text::Result<Metadata>| {
        result.unwrap().require::<&str>("tokenizer.ggml.pre").unwrap().to_owned()
    };
    let byte_level_step = json!({"type": "ByteLevel", "add_prefix_space": false});
    let digits_first = json!([{"type": "Digits", "individual_digits": true}, byte_level_step]);
    assert_eq!(name(Ok(byte_level())), "llama-bpe");
    assert_eq!(name(convert_changed("/model/ignore_merges", json!(false))), "smaug-bpe");
    assert_eq!(name(convert_changed("/pre_tokenizer/pretokenizers", digits_first)), "smollm");
    assert_eq!(name(convert_changed("/pre_tokenizer", byte_level_step)), "gpt-2");
}

#[test]
fn what_would_tokenize_differently_is_refused() {
    for (pointer, value, cause) in [
        ("/pre_tokenizer/pretokenizers/0/pattern/Regex", json!("[a-z]+"), "the pre-tokenizer"),
        ("/pre_tokenizer/pretokenizers/1/add_prefix_space", json!(true), "the pre-tokenizer"),
        ("/pre_tokenizer", json!(null), "no byte fallback"),
        ("/normalizer", json!({"type": "Lowercase"}), "the normalizer \"Lowercase\""),
        ("/model/type", json!("WordLevel"), "the model \"WordLevel\""),
        ("/model/end_of_word_suffix", json!("</w>"), "</w>"),
        ("/model/vocab/a", json!(400), "has id 400, but the model's vocab_size is 400"),
        ("/model/vocab/a", json!(0), "both have id 0"),
        ("/model/merges/0", json!(7), "a merge must be"),
        ("/model/merges/0", json!("q q"), "`qq`"),
    ] {
        assert_fails(convert_changed(pointer, value), cause);
    }
}

#[test]
fn broken_files_are_named() {
    let model = fixture("sentencepiece.model");
    assert_fails(convert(&[("tokenizer.json", b"{")]), "tokenizer.json: EOF");
    assert_fails(convert(&[("tokenizer.json", b"\xFF\xFE{\0")]), "not UTF-8");
    assert_fails(convert(&[("tokenizer.model", b"")]), "no pieces");
    assert_fails(convert(&[("tokenizer.model", &model[..model.len() - 3])]), "not a SentencePiece model");
    assert_fails(
        convert(&[("tokenizer.model", b"version https://git-lfs.github.com/spec/v1")]),
        "git lfs pull",
    );
    assert_fails(
        convert(&[("tokenizer.model", &model), ("tokenizer_config.json", b"[]")]),
        "tokenizer_config.json",
    );
    assert_fails(convert(&[("vocab.json", b"{}")]), "there is no tokenizer.json");
    let folder = folder_of(&[("tokenizer.model", &model)]);
    assert_fails(
        vocabulary_from_checkpoint(folder.path(), usize::MAX, &mut Metadata::default()),
        "vocab_size",
    );
    assert!(has_tokenizer(folder.path()) && !has_tokenizer(folder_of(&[("config.json", b"{}")]).path()));
}

#[test]
fn the_configuration_files_add_tokens_and_roles() {
    let config = json!({
        "add_bos_token": false,
        "add_prefix_space": false,
        "eos_token": {"content": "[DONE]"},
        "added_tokens_decoder": {"382": {"content": "<|turn|>", "special": false}, "400": {"content": "[NO ROW]"}},
        "chat_template": [{"name": "tool use", "template": "tools"}, {"name": "default", "template": "plain"}],
    });
    let metadata = convert(&[
        ("tokenizer.model", &fixture("sentencepiece.model")),
        ("tokenizer_config.json", &bytes(&config)),
        ("added_tokens.json", br#"{"[DONE]": 380, "<tag>": 381, "<fill>": 383}"#),
        ("special_tokens_map.json", br#"{"pad_token": "<fill>"}"#),
        ("generation_config.json", br#"{"eos_token_id": [2, 380, 382, 383, 300], "bos_token_id": -1}"#),
    ])
    .unwrap();
    let tokenizer = tokenizer(&metadata);
    assert_eq!(tokenizer.encode("[DONE]<tag><|turn|>", PROMPT).unwrap(), [380, 381, 382]);
    assert_eq!(tokenizer.decode(&[380, 381, 382, 383]).unwrap(), "<tag>");
    assert_eq!(tokenizer.encode("\n", PROMPT).unwrap().len(), 1);
    assert_eq!((tokenizer.eos(), tokenizer.end_of_generation()), (Some(380), &[2, 300, 380, 382, 383][..]));
    assert_eq!(metadata.require::<u32>("tokenizer.ggml.padding_token_id").unwrap(), 383);
    assert_eq!(metadata.require::<&str>("tokenizer.chat_template").unwrap(), "plain");
    assert_eq!(metadata.require::<&str>("tokenizer.chat_template.tool_use").unwrap(), "tools");
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let files = [
        ("tokenizer.json", bytes(&json_fixture("byte_level.json"))),
        ("tokenizer_config.json", bytes(&json!({"eos_token": "<stop>", "chat_template": "old"}))),
        ("chat_template.jinja", b"one\ntwo\n".to_vec()),
    ];
    let saved = |mark: &str, line_end: &str| {
        let texts = files
            .each_ref()
            .map(|(_, text)| mark.to_owned() + &str::from_utf8(text).unwrap().replace('\n', line_end));
        convert(&[0, 1, 2].map(|index| (files[index].0, texts[index].as_bytes()))).unwrap()
    };
    let clean = saved("", "\n");
    assert_eq!(clean.require::<&str>("tokenizer.chat_template").unwrap(), "one\ntwo\n");
    assert!(saved("\u{FEFF}", "\r\n") == clean);
}
