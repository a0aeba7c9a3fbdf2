use std::sync::LazyLock;

use oxherd_gguf::{Metadata, Value};
use oxherd_text::{Decoder, EncodeOptions, Tokenizer};
use proptest::prelude::*;

use crate::{PLAIN, PROMPT, ROWS, assert_fails, byte_level, seeded, sentencepiece, tokenizer};

static BOTH: LazyLock<[Tokenizer; 2]> =
    LazyLock::new(|| [tokenizer(&byte_level()), tokenizer(&sentencepiece())]);

fn with(mut metadata: Metadata, key: &str, value: impl Into<Value>) -> Metadata {
    metadata.insert(format!("tokenizer.ggml.{key}"), value);
    metadata
}

/// A SentencePiece vocabulary of ordinary tokens with equal scores, after the three fixed ones.
fn pieces(texts: &[&str]) -> Metadata {
    with(with(Metadata::default(), "model", "llama"), "tokens", [&["<unk>", "<s>", "<eos>"], texts].concat())
}

/// The table's rows, as the error for an unknown name lists them.
fn pre_tokenizer_names() -> Vec<String> {
    let message = Tokenizer::from_metadata(&with(byte_level(), "pre", "?")).unwrap_err().to_string();
    message.rsplit_once("one of: ").unwrap().1.split(", ").map(String::from).collect()
}

#[test]
fn bos_and_eos_come_once() {
    for (tokenizer, bos) in BOTH.iter().zip(["<|begin|>", "<s>"]) {
        let ids = tokenizer.encode("the ox", PROMPT).unwrap();
        assert_eq!(ids[0], tokenizer.bos().unwrap());
        assert_eq!(ids[1..], tokenizer.encode("the ox", PLAIN).unwrap());
        assert_eq!(ids, tokenizer.encode(&format!("{bos}the ox"), PROMPT).unwrap());
    }
    let closing = with(sentencepiece(), "add_eos_token", true);
    assert_eq!(tokenizer(&closing).encode("", PROMPT).unwrap(), [1, 2]);
    assert_eq!(tokenizer(&closing).encode("<s></s>", PROMPT).unwrap(), [1, 2]);
    assert_eq!(tokenizer(&with(closing, "eos_token_id", 1u32)).encode("", PROMPT).unwrap(), [1, 1]);
}

#[test]
fn control_tokens_are_parsed_on_request_and_user_defined_ones_always() {
    let tokenizer = &BOTH[0];
    let text = "<think><|im_end|>";
    assert_eq!(tokenizer.encode(text, EncodeOptions { parse_special: true, ..PLAIN }).unwrap(), [340, 2]);
    let ids = tokenizer.encode(text, PLAIN).unwrap();
    assert_eq!((ids[0], tokenizer.decode(&ids).unwrap().as_str()), (340, text));
}

#[test]
fn merges_never_make_a_control_token() {
    let tokenizer = tokenizer(&pieces(&["▁", "<", "/", "s", ">", "</", "</s", "</s>"]));
    assert_eq!(tokenizer.encode("</s>", PLAIN).unwrap(), [3, 9, 7]);
}

#[test]
fn sentencepiece_joins_leftmost_first_and_across_words() {
    let tokenizer = tokenizer(&with(pieces(&["▁", "a", "aa", "b", "b▁", "b▁b"]), "add_space_prefix", false));
    assert_eq!(tokenizer.encode("aaa?b b", PLAIN).unwrap(), [5, 4, 0, 8]);
}

#[test]
fn phi_3_tokens_swallow_the_space_after_them() {
    let mut metadata = pieces(&["▁", "\n", "a", "<|end|>"]);
    assert_eq!(tokenizer(&metadata).encode("<|end|>\na", PROMPT).unwrap(), [1, 6, 3, 4, 5]);
    metadata.insert("general.name", "Phi3");
    assert_eq!(tokenizer(&metadata).encode("<|end|>\na", PROMPT).unwrap(), [1, 6, 3, 5]);
}

#[test]
fn a_mask_swallows_the_space_before_it_in_some_models() {
    let mut metadata = with(pieces(&["▁", "a", "<mask>"]), "token_type", vec![2, 3, 3, 1, 1, 3]);
    assert_eq!(tokenizer(&metadata).encode("a <mask>", PROMPT).unwrap(), [1, 3, 4, 3, 5]);
    metadata.insert("general.architecture", "jina-bert-v3");
    assert_eq!(tokenizer(&metadata).encode("a <mask>", PROMPT).unwrap(), [1, 3, 4, 5]);
}

#[test]
fn every_end_of_turn_token_ends_a_reply() {
    let metadata = pieces(&["a", "b", "c", "<|eot_id|>", "<|end|>", "<|fim_pad|>", "<|fim_prefix|>"]);
    let named = tokenizer(&with(with(metadata, "eot_token_id", 4u32), "eom_token_id", 5u32));
    assert_eq!(named.end_of_generation(), [2, 4, 5, 6, 7, 8]);
    assert!(named.is_end_of_generation(6) && named.is_control(6) && named.is_control(9));
    assert!(!named.is_end_of_generation(3) && !named.is_control(3) && !named.is_control(99));
    assert_eq!(tokenizer(&pieces(&["<|end|>", "<|call|>", "<|return|>"])).end_of_generation(), [2, 4, 5]);
}

#[test]
fn a_missing_or_unknown_pre_tokenizer_shows_the_override() {
    let mut metadata = with(byte_level(), "pre", "new-model");
    assert_fails(Tokenizer::from_metadata(&metadata), "\"new-model\" is not supported");
    metadata.remove("tokenizer.ggml.pre");
    assert_fails(Tokenizer::from_metadata(&metadata), "--override-kv tokenizer.ggml.pre=str:NAME");
}

#[test]
fn malformed_vocabularies_are_errors() {
    for (metadata, cause) in [
        (Metadata::default(), "no tokenizer"),
        (with(byte_level(), "model", "plamo2"), "\"plamo2\" is not supported"),
        (with(byte_level(), "tokens", Vec::<String>::new()), "is empty"),
        (with(byte_level(), "token_type", vec![1i32; 3]), "3 entries for 400 tokens"),
        (with(byte_level(), "token_type", vec![9i32; ROWS]), "unknown type 9"),
        (with(byte_level(), "token_type", vec![6i32; ROWS]), "not like <0x0A>"),
        (with(byte_level(), "token_type", vec![3i32; ROWS]), "no ordinary tokens"),
        (with(byte_level(), "eos_token_id", 400u32), "eos_token_id is 400"),
        (with(byte_level(), "add_eos_token", true), "eos_token_id is missing"),
        (with(byte_level(), "merges", vec!["t h", "he"]), "merge 1"),
        (with(byte_level(), "merges", vec!["q q"]), "`qq`"),
        (with(byte_level(), "merges", 1u32), "merges"),
        (with(sentencepiece(), "scores", vec![0f32; 3]), "3 entries for 400 tokens"),
        (with(sentencepiece(), "scores", vec![f32::NAN; ROWS]), "NaN"),
    ] {
        assert_fails(Tokenizer::from_metadata(&metadata), cause);
    }
    assert_fails(BOTH[0].decode(&[400]), "token id 400 is out of range");
}

/// A quadratic step would take hours here.
#[test]
fn long_runs_of_one_character_round_trip() {
    for tokenizer in &*BOTH {
        for c in [" ", "o", "1", "\n", "<", "牛"] {
            let text = c.repeat(1_000_000);
            assert!(tokenizer.decode(&tokenizer.encode(&text, PROMPT).unwrap()).unwrap() == text, "{c:?}");
        }
    }
}

#[test]
fn every_byte_level_pre_tokenizer_keeps_all_text() {
    let text = format!("The ox's 12345 牛が, café!\r\n\n  `x`{}a", " ".repeat(200_000));
    let over_characters = ["gemma4", "sarvam-moe", "mmbert", "soprano", "whitespace"];
    let failed: Vec<_> = pre_tokenizer_names()
        .into_iter()
        .filter(|name| !over_characters.contains(&name.as_str()))
        .filter(|name| {
            let tokenizer = tokenizer(&with(byte_level(), "pre", name.as_str()));
            !tokenizer.encode(&text, PLAIN).is_ok_and(|ids| tokenizer.decode(&ids).unwrap() == text)
        })
        .collect();
    assert!(failed.is_empty(), "{failed:?}");
}

#[test]
fn a_reply_drops_the_leading_space_and_a_continuation_keeps_it() {
    let tokenizer = &BOTH[1];
    let ids = tokenizer.encode("the ox", PROMPT).unwrap();
    let text =
        |mut decoder: Decoder| ids.iter().map(|&id| decoder.push(id).unwrap().to_owned()).collect::<String>();
    assert_eq!(text(Decoder::reply(tokenizer)), "the ox");
    assert_eq!(text(Decoder::reply(tokenizer).show_control(true)), "<s>the ox");
    assert_eq!(text(Decoder::continuation(tokenizer, &ids)), " the ox");
    assert_eq!(text(Decoder::continuation(tokenizer, &ids[..1])), "the ox");
}

#[test]
fn a_character_comes_out_with_its_last_byte() {
    let ids = BOTH[0].encode("🐂", PLAIN).unwrap();
    let mut decoder = Decoder::reply(&BOTH[0]);
    let parts: Vec<String> = ids.iter().map(|&id| decoder.push(id).unwrap().into()).collect();
    assert_eq!(parts, ["", "", "", "🐂"]);
    assert_eq!(decoder.push(ids[0]).unwrap(), "");
    assert_eq!(decoder.finish(), "\u{FFFD}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn text_round_trips(text in "( |the|ox|\n|<s>|<think>|<\\|im_end\\|>|[^▁]){0,40}") {
        for tokenizer in &*BOTH {
            prop_assert_eq!(&tokenizer.decode(&tokenizer.encode(&text, PLAIN).unwrap()).unwrap(), &text);
        }
    }

    #[test]
    fn streaming_equals_decoding_at_once(ids in prop::collection::vec(0..ROWS as u32, 0..60)) {
        let tokenizer = &BOTH[0];
        let visible = ids.iter().filter(|&&id| !tokenizer.is_control(id));
        let bytes: Vec<u8> = visible.flat_map(|&id| tokenizer.token_bytes(id).unwrap()).copied().collect();
        prop_assert_eq!(tokenizer.decode(&ids).unwrap(), String::from_utf8_lossy(&bytes));
    }

    #[test]
    fn odd_vocabularies_never_change_text(
        merges in prop::collection::vec(("[ab]{1,2}", "[ab]{1,2}"), 0..12),
        extra in prop::collection::vec("[ab Ġ牛]{0,3}", 0..6),
        text in "[ab]{0,30}",
    ) {
        // Duplicate tokens, empty ones, repeated merges and merges that nothing reaches.
        let mut tokens = [vec!["a".into(), "b".into()], extra].concat();
        tokens.extend(merges.iter().flat_map(|(left, right)| [left.clone(), right.clone(), format!("{left}{right}")]));
        let merges: Vec<String> = merges.iter().map(|(left, right)| format!("{left} {right}")).collect();
        let metadata = with(with(Metadata::default(), "model", "gpt2"), "pre", "gpt-2");
        let tokenizer = tokenizer(&with(with(metadata, "tokens", tokens), "merges", merges));
        prop_assert_eq!(tokenizer.decode(&tokenizer.encode(&text, PLAIN).unwrap()).unwrap(), text);
    }
}
