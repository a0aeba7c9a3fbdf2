//! Each tensor's type against llama.cpp's choice, from `scripts/mixes_fixture.py`.

use std::path::Path;

use oxherd_convert::{Importance, QuantizeOptions, Rewriter, Sums, Types};
use oxherd_gguf::Gguf;
use serde_json::from_value;
use tempfile::TempDir;

use crate::{
    oracle::cases,
    random::{types, write},
};

/// Writes an importance matrix for a model, from the index of a tensor's matrix and of a column.
pub fn write_importance(model: &Gguf, path: &Path, weight: impl Fn(usize, usize) -> f32) {
    let mut importance = Importance::new(3, 512);
    importance.datasets.push("texts/oxen.txt".into());
    for tensor in model.tensors().iter().filter(|it| it.shape.len() > 1 && it.name.starts_with("blk.")) {
        let (columns, count) = (tensor.shape[0], tensor.shape[2..].iter().product());
        let squares = (0..columns * count).map(|at| weight(at / columns, at % columns)).collect();
        importance.add(&tensor.name, Sums { squares, counts: vec![1; count] }).unwrap();
    }
    importance.write(path).unwrap();
}

#[test]
fn every_mix_makes_the_choices_of_llama_cpp() {
    let folder = TempDir::new().unwrap();
    let (model, matrix) = (folder.path().join("model.gguf"), folder.path().join("matrix.gguf"));
    for case in cases(include_str!("mixes.jsonl")) {
        let source = Types { pure: true, ..types(case["source"].as_str().unwrap()) };
        write_importance(&write(&case["config"], &source, 0, &model).unwrap(), &matrix, |_, _| 1.0);
        for (mix, weighted, pattern, hash) in
            from_value::<Vec<(String, bool, String, u32)>>(case["runs"].clone()).unwrap()
        {
            let by_name = pattern.split_whitespace().map(|text| text.parse().unwrap()).collect();
            let options = QuantizeOptions {
                types: Types { by_name, ..types(&mix) },
                importance: weighted.then(|| matrix.clone()),
                requantize: true,
                ..source.mix.into()
            };
            let what = format!("{} as {mix} {pattern}, weighted: {weighted}", case["name"]);
            let (_, summary) = Rewriter::open(&model).unwrap().quantize(&options).expect(&what);
            let mut ours: Vec<_> =
                summary.tensors.iter().map(|it| (it.name.as_str(), it.data_type.id())).collect();
            ours.sort_unstable();
            let found = ours.iter().fold(0_u32, |hash, (_, id)| hash.wrapping_mul(47).wrapping_add(*id));
            assert_eq!(found, hash, "{what}: {ours:?}");
        }
    }
}
