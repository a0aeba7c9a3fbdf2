//! Constraints against llama.cpp's grammars, and against their own definitions.

use std::{env, fs, path::Path};

use oxherd_sampling::{Constraint, Grammar, Settings};
use serde_json::{Value, from_value, json};

use crate::{BYTES, END, SIZE, VOCABULARY, off, sampler, spell};

fn compile(constraint: Constraint) -> Grammar {
    constraint.compile(&VOCABULARY).unwrap()
}

fn accepts(grammar: &Grammar, text: &str) -> bool {
    let mut grammar = grammar.clone();
    spell(text).into_iter().all(|token| grammar.accept(token).is_ok()) && grammar.can_end().unwrap()
}

/// Follows the walks of `scripts/grammar_fixture.py` that have this key, and counts their grammars.
fn follow_walks(key: &str, source: impl Fn(&str) -> String) -> usize {
    let cases =
        include_str!("grammars.jsonl").lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let check = |case: &Value| {
        let start = compile(Constraint::Gbnf(source(case[key].as_str().unwrap())));
        for walk in case["walks"].as_array().unwrap() {
            let ([tokens, sums], mut grammar) = (
                ["tokens", "sums"].map(|key| from_value::<Vec<u32>>(walk[key].clone()).unwrap()),
                start.clone(),
            );
            for (step, (&token, sum)) in tokens.iter().zip(sums).enumerate() {
                let whole = (0..SIZE)
                    .filter(|&token| token != BYTES && str::from_utf8(VOCABULARY.bytes(token)).is_ok());
                let ours: u64 = whole
                    .filter(|&token| grammar.allows(token).unwrap())
                    .map(|token| u64::from(token + 1).pow(2))
                    .sum();
                assert_eq!(ours % 9973, u64::from(sum), "{} after {:?}", case[key], &tokens[..step]);
                grammar.accept(token).unwrap();
            }
        }
    };
    cases.filter(|case| case[key].is_string()).inspect(check).count()
}

#[test]
fn gbnf_allows_what_llama_cpp_allows() {
    assert_eq!(follow_walks("text", str::to_owned), 10);
}

#[test]
#[ignore = "needs OXHERD_TEST_DATA"]
fn conformance_published_grammars_allow_what_llama_cpp_allows() {
    let folder = Path::new(&env::var_os("OXHERD_TEST_DATA").unwrap()).join("grammars");
    assert_eq!(follow_walks("file", |name| fs::read_to_string(folder.join(name)).unwrap()), 5);
}

#[test]
fn each_kind_keeps_its_exact_language() {
    for constraint in [
        Constraint::Gbnf("\u{feff}root ::= [a-z]+ \"ing\"\r\n".into()),
        Constraint::Regex("[a-z]+ing".into()),
        Constraint::Lark("start: /[a-z]+ing/\r\n".into()),
    ] {
        let grammar = compile(constraint);
        assert_eq!(
            ["going", "singing", "ing", "goin", "going "].map(|text| accepts(&grammar, text)),
            [true, true, false, false, false]
        );
    }
}

#[test]
fn random_replies_under_a_schema_are_valid() {
    let schema = json!({
        "type": "object",
        "properties": {
            "name": {"type": "string", "maxLength": 6},
            "age": {"type": "integer", "minimum": 3, "maximum": 41},
            "tags": {"type": "array", "items": {"enum": ["a", null]}, "maxItems": 2},
        },
        "required": ["name", "age"],
        "additionalProperties": false,
    });
    let grammar = compile(Constraint::JsonSchema(schema.to_string()));
    for seed in 0..50 {
        let mut sampler = sampler(&Settings { seed, ..off() });
        sampler.follow(Some(grammar.clone()));
        let tokens = (0..).map(|position| sampler.sample(&[0.0; SIZE as usize], position).unwrap());
        let text: Vec<u8> = tokens
            .take_while(|&token| token != END)
            .flat_map(|token| VOCABULARY.bytes(token))
            .copied()
            .collect();
        let reply: Value = serde_json::from_slice(&text).unwrap();
        let tags: Vec<Option<String>> =
            reply.get("tags").map_or_else(Vec::new, |tags| from_value(tags.clone()).unwrap());
        assert!(
            reply["name"].as_str().unwrap().chars().count() <= 6
                && (3..=41).contains(&reply["age"].as_i64().unwrap()),
            "{reply}"
        );
        assert!(tags.len() <= 2 && tags.iter().flatten().all(|tag| tag == "a"), "{reply}");
    }
}

#[test]
fn forced_tokens_spell_the_text_that_must_come() {
    for constraint in
        [Constraint::Gbnf(r#"root ::= "aging(0)" [01]"#.into()), Constraint::Regex(r"aging\(0\)[01]".into())]
    {
        let forced = compile(constraint).forced();
        assert_eq!(
            forced.iter().flat_map(|&token| VOCABULARY.bytes(token)).copied().collect::<Vec<_>>(),
            b"aging(0)"
        );
        assert!(forced.len() <= 3);
    }
}

#[test]
fn a_bad_constraint_is_refused_with_its_place() {
    let nested = format!("root ::= {}\"a\"{}", "(".repeat(10_000), ")".repeat(10_000));
    for (constraint, cause) in [
        (Constraint::Gbnf("root ::= \"a\"\nx ::= [a".into()), "line 2"),
        (Constraint::Gbnf("root ::= missing".into()), "missing"),
        (Constraint::Gbnf("start ::= \"a\"".into()), "root"),
        (Constraint::Gbnf(nested), "256"),
        (Constraint::Gbnf("#".repeat(2 << 20)), "the limit is 1048576"),
        (Constraint::Regex("ab(c".into()), "column 3"),
        (Constraint::Lark("start: missing".into()), "missing"),
        (Constraint::JsonSchema("{\"type\": }".into()), "column 10"),
        (
            Constraint::JsonSchema(r#"{"items": {"uniqueItems": true}}"#.into()),
            "at #/items: the keyword `uniqueItems`",
        ),
        (Constraint::JsonSchema(r##"{"items": {"$ref": "#/nothing"}}"##.into()), "at #/items"),
    ] {
        let message = constraint.compile(&VOCABULARY).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
