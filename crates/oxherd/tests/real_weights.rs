//! Real models, fetched by name, against what `scripts/real_weights_fixture.py` got from transformers.

use std::ops::ControlFlow::Continue;

use oxherd::{EmbedOptions, Embedder, LoadOptions, Model, best_first, cosine};
use serde::{Deserialize, de::DeserializeOwned};

#[derive(Deserialize)]
struct Case<T> {
    query: Option<String>,
    inputs: Vec<String>,
    expected: Vec<T>,
}

fn case<T: DeserializeOwned>(name: &str) -> Case<T> {
    let line = include_str!("real_weights.jsonl").lines().find(|line| line.contains(name));
    serde_json::from_str(line.unwrap()).unwrap()
}

fn embedder(name: &str) -> Embedder {
    Embedder::load(name, &LoadOptions::default(), &EmbedOptions::default()).unwrap()
}

fn assert_embeddings(name: &str) {
    let (case, mut model) = (case::<Vec<f32>>(name), embedder(name));
    let vectors = model.embed(&case.inputs).unwrap();
    assert_eq!(vectors.len(), case.expected.len());
    for ((vector, expected), text) in vectors.iter().zip(&case.expected).zip(&case.inputs) {
        assert!(cosine(vector, expected) >= 0.9999, "{}: {text}", cosine(vector, expected));
        assert_eq!(*vector, model.embed(&[text]).unwrap()[0]);
    }
}

#[test]
#[ignore = "needs real weights"]
fn an_english_embedder_matches_transformers() {
    assert_embeddings("sentence-transformers/all-MiniLM-L6-v2");
}

#[test]
#[ignore = "needs real weights"]
fn a_multilingual_embedder_matches_transformers() {
    assert_embeddings("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2");
}

#[test]
#[ignore = "needs real weights"]
fn a_cross_encoder_gives_transformers_ranking_and_scores() {
    let name = "cross-encoder/ms-marco-MiniLM-L6-v2";
    let case = case::<f32>(name);
    let ranking = embedder(name).rank(&case.query.unwrap(), &case.inputs).unwrap();
    let expected = best_first(case.expected);
    assert_eq!(ranking.len(), expected.len());
    for (found, expected) in ranking.iter().zip(expected) {
        assert!(found.0 == expected.0 && (found.1 - expected.1).abs() < 0.02, "{found:?} {expected:?}");
    }
}

fn assert_greedy_text(name: &str) {
    let (case, mut model) = (case::<String>(name), Model::load(name, &LoadOptions::default()).unwrap());
    for (prompt, expected) in case.inputs.iter().zip(case.expected) {
        assert_eq!(model.complete(prompt, &super::greedy(32), |_| Continue(())).unwrap().text, expected);
    }
}

#[test]
#[ignore = "needs real weights"]
fn flan_t5_gives_transformers_greedy_text() {
    assert_greedy_text("google/flan-t5-small");
}

#[test]
#[ignore = "needs real weights"]
fn gpt2_gives_transformers_greedy_text() {
    assert_greedy_text("openai-community/gpt2");
}
