//! Samplers and constraints, on the vocabulary of `scripts/sampling_vocabulary.py`.

mod constraints;
mod samplers;

use std::sync::{Arc, LazyLock};

use oxherd_sampling::{Sampler, Settings, Vocabulary};

const SIZE: u32 = 5003;
const END: u32 = 0;
/// The id of the byte 0.
const BYTES: u32 = 3;

static VOCABULARY: LazyLock<Arc<Vocabulary>> = LazyLock::new(|| {
    const ALPHABET: &[u8] = b"agin01 \n\"{}():,=;";
    let words = "é|あ|ァ一|、|\u{2028}|😀|int |return |true|null|- |/*|*/|\\u00".split('|').map(Vec::from);
    let longer = |run: Vec<u8>| ALPHABET.iter().map(move |&letter| [&run[..], &[letter]].concat());
    let pairs = longer(Vec::new()).flat_map(longer);
    let controls = ["<end>", "<think>", "</think>"].map(Vec::from).into_iter();
    let tokens = controls
        .chain((0..=255).map(|byte| vec![byte]))
        .chain(words)
        .chain(pairs.clone())
        .chain(pairs.flat_map(longer));
    Arc::new(Vocabulary::new(tokens.take(SIZE as usize).collect(), &[0, 1, 2], &[END]))
});

fn sampler(settings: &Settings) -> Sampler {
    Sampler::new(settings, &VOCABULARY, &[]).unwrap()
}

/// Settings that leave the model's distribution as it is.
fn off() -> Settings {
    Settings { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, ..Settings::default() }
}

/// One token a byte.
fn spell(text: &str) -> Vec<u32> {
    text.bytes().map(|byte| BYTES + u32::from(byte)).collect()
}
