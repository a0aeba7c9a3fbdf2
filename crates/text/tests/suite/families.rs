//! Each pre-tokenizer and each kind of tokenizer, against llama.cpp or the library that made it.

use std::collections::{BTreeMap, BTreeSet};

use oxherd_gguf::Metadata;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{PLAIN, PROMPT, assert_fails, convert, fixture, json_fixture, tokenizer};

/// The length of each token of a text, unless llama.cpp departs from the publisher's pattern there.
type Lengths = Option<Vec<usize>>;

#[derive(Deserialize)]
struct Cuts {
    texts: Vec<String>,
    /// The texts as each alphabet spells them.
    spellings: BTreeMap<String, Vec<String>>,
    /// An alphabet, the names that cut alike, and how they cut each text.
    cuts: Vec<(String, Vec<String>, Vec<Lengths>)>,
}

/// The vocabulary of `scripts/tokenizer_fixtures.py`, in which every piece becomes one token.
fn joining_vocabulary(texts: &[String], unmerged: &str) -> (Vec<String>, Metadata) {
    let mut stretches: BTreeSet<Vec<char>> = unmerged.chars().map(|c| vec![c]).collect();
    for text in texts {
        let text: Vec<char> = text.chars().collect();
        stretches.extend((1..=text.len()).flat_map(|length| text.windows(length)).map(<[char]>::to_vec));
    }
    let mut stretches = Vec::from_iter(stretches);
    stretches.sort_by_key(|stretch| std::cmp::Reverse(stretch.len()));
    let mut merges = Vec::new();
    for stretch in stretches.iter().filter(|s| s.len() > 1 && !s.contains(&' ') && !s.contains(&'\n')) {
        for cut in BTreeSet::from([1, stretch.len() - 1]) {
            merges.push(String::from_iter([&stretch[..cut], &[' '], &stretch[cut..]].concat()));
        }
    }
    let mut tokens = vec!["<s>".to_owned(), "</s>".into(), unmerged.into()];
    tokens.extend(stretches.iter().map(String::from_iter));
    let mut metadata = Metadata::default();
    metadata.insert("tokenizer.ggml.model", "gpt2");
    metadata.insert("tokenizer.ggml.tokens", tokens.clone());
    metadata.insert("tokenizer.ggml.merges", merges);
    metadata.insert("tokenizer.ggml.bos_token_id", 0u32);
    (tokens, metadata)
}

#[test]
fn every_pre_tokenizer_cuts_as_in_llama_cpp() {
    let Cuts { texts, spellings, cuts } = json_fixture("pre_tokenizers.json");
    assert!(cuts.iter().map(|(_, names, _)| names.len()).sum::<usize>() > 100);
    let mut wrong = Vec::new();
    for (alphabet, spelled) in spellings {
        let (tokens, mut metadata) = joining_vocabulary(&spelled, texts.last().unwrap());
        for (_, names, lengths) in cuts.iter().filter(|cut| cut.0 == alphabet) {
            for name in names {
                metadata.insert("tokenizer.ggml.pre", name.as_str());
                let tokenizer = tokenizer(&metadata);
                for (text, expected) in texts.iter().zip(lengths) {
                    let Some(expected) = expected else { continue };
                    let ids = tokenizer.encode(text, PROMPT).unwrap();
                    let pieces: Vec<&String> = ids.iter().map(|&id| &tokens[id as usize]).collect();
                    if !pieces.iter().map(|piece| piece.chars().count()).eq(expected.iter().copied()) {
                        wrong.push(format!("{name}: {text:?} gives {pieces:?}, not {expected:?}"));
                    }
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_kind_of_checkpoint_gives_its_own_librarys_ids() {
    let expected: Value = json_fixture("ids.json");
    for (key, file, saved_as, model) in [
        ("gemma", "gemma.json", "tokenizer.json", "gemma4"),
        ("joined_lines", "joined_lines.json", "tokenizer.json", "llama"),
        ("qwen", "qwen.json", "tokenizer.json", "gpt2"),
        ("wordpiece", "wordpiece.json", "tokenizer.json", "bert"),
        ("unigram", "unigram.json", "tokenizer.json", "t5"),
        ("unigram", "unigram.model", "spiece.model", "t5"),
    ] {
        let metadata = convert(&[(saved_as, &fixture(file))]).unwrap();
        assert_eq!(metadata.require::<&str>("tokenizer.ggml.model").unwrap(), model);
        let tokenizer = tokenizer(&metadata);
        for (index, text) in expected["texts"].as_array().unwrap().iter().enumerate() {
            let ids = tokenizer.encode(text.as_str().unwrap(), PROMPT).unwrap();
            assert_eq!(json!(ids), expected[key][index], "{file}: {text}");
        }
    }
}

#[test]
fn a_pair_has_its_separators_and_a_second_segment() {
    let tokenizer = tokenizer(&convert(&[("tokenizer.json", &fixture("wordpiece.json"))]).unwrap());
    let expected: Value = json_fixture("ids.json");
    assert_eq!(json!(tokenizer.encode_pair("The ox", "walks.").unwrap()), expected["wordpiece_pair"]);
}

#[test]
fn rwkv_converts_and_tokenizes_as_in_llama_cpp() {
    const FILE: &str = "rwkv_vocab_v20230424.txt";
    let expected: Value = json_fixture("rwkv.json");
    let file = expected["file"].as_str().unwrap();
    let metadata = convert(&[(FILE, file.as_bytes())]).unwrap();
    let tokens = Vec::<String>::deserialize(&expected["tokens"]).unwrap();
    assert_eq!(metadata.require::<&[String]>("tokenizer.ggml.tokens").unwrap()[..tokens.len()], tokens);
    let tokenizer = tokenizer(&metadata);
    for (index, text) in Vec::<&str>::deserialize(&expected["texts"]).unwrap().into_iter().enumerate() {
        let ids = tokenizer.encode(text, PROMPT).unwrap();
        assert_eq!(json!(ids), expected["ids"][index], "{text}");
        assert_eq!(tokenizer.decode(&ids).unwrap(), text);
    }
    // A long text is cut in several stretches at once.
    let line = Vec::<&str>::deserialize(&expected["texts"]).unwrap().concat() + " thx";
    let ids = tokenizer.encode(&line, PLAIN).unwrap();
    assert!(tokenizer.encode(&line.repeat(3000), PLAIN).unwrap() == ids.repeat(3000));
    assert!(tokenizer.is_end_of_generation(tokenizer.encode("\n\n", PLAIN).unwrap()[0]));
    let saved_on_windows = format!("\u{FEFF}{}\r\n", file.replace('\n', "\r\n"));
    assert!(convert(&[(FILE, saved_on_windows.as_bytes())]).unwrap() == metadata);
    assert_fails(convert(&[(FILE, b"1 'a' 1\n2 'bc' 1\n")]), "line 2 is not");
}

/// A quadratic step would take hours here.
#[test]
fn long_runs_of_one_character_finish_in_every_kind() {
    let rwkv: Value = json_fixture("rwkv.json");
    let rwkv = ("rwkv_vocab_v20230424.txt", rwkv["file"].as_str().unwrap().into());
    let others =
        ["gemma.json", "wordpiece.json", "unigram.json"].map(|file| ("tokenizer.json", fixture(file)));
    for (name, bytes) in others.into_iter().chain([rwkv]) {
        let tokenizer = tokenizer(&convert(&[(name, &bytes)]).unwrap());
        let end = tokenizer.encode("x .", PLAIN).unwrap().pop();
        for c in [" ", "o", "\n", "\u{301}"] {
            assert_eq!(tokenizer.encode(&(c.repeat(1_000_000) + "x ."), PLAIN).unwrap().pop(), end, "{c:?}");
        }
    }
}

#[test]
fn a_character_with_no_token_is_an_error_or_the_unknown_token() {
    let mut metadata = Metadata::default();
    metadata.insert("tokenizer.ggml.model", "gpt2");
    metadata.insert("tokenizer.ggml.tokens", vec!["a", "b", "ab", "Ã", "?"]);
    metadata.insert("tokenizer.ggml.merges", vec!["a b"]);
    for pre in ["gpt-2", "bloom", "sarvam-moe"] {
        metadata.insert("tokenizer.ggml.pre", pre);
        assert_eq!(tokenizer(&metadata).encode("aba", PLAIN).unwrap(), [2, 0]);
        assert_fails(tokenizer(&metadata).encode("a\u{4}b", PLAIN), "U+0004 in \"a\\u{4}b\"");
        assert_fails(tokenizer(&metadata).encode("abé", PLAIN), "U+00E9");
    }
    metadata.insert("tokenizer.ggml.unknown_token_id", 4u32);
    assert_eq!(tokenizer(&metadata).encode("abé", PLAIN).unwrap(), [2, 4]);
}
