//! A random reranker and a random encoder-decoder, with the tiny model's vocabulary.

use oxherd::{
    RotaryOverrides, TensorRequest,
    gguf::{Tensor, TensorInfo, Writer},
};
use oxherd_models::Tensors;
use serde_json::Value;

use crate::{Desk, tiny};

fn write(desk: &Desk, file: &str, architecture: &str, token_types: u32) {
    let mut metadata = tiny::metadata();
    metadata.insert("general.architecture", architecture);
    metadata.insert("tokenizer.ggml.token_type_count", token_types);
    metadata.insert("tokenizer.ggml.add_eos_token", true);
    for (key, size) in [
        ("block_count", 2_u32),
        ("context_length", 16),
        ("embedding_length", 32),
        ("feed_forward_length", 48),
        ("attention.head_count", 2),
        ("attention.relative_buckets_count", 8),
        ("decoder_start_token_id", 0),
    ] {
        metadata.insert(format!("{architecture}.{key}"), size);
    }
    for key in ["layer_norm_epsilon", "layer_norm_rms_epsilon"] {
        metadata.insert(format!("{architecture}.attention.{key}"), 1e-5_f32);
    }
    let mut tensors = Vec::new();
    let mut supply = |request: &TensorRequest| {
        let required =
            request.required || ["cls.output.weight", "token_types.weight"].contains(&&*request.name);
        let tensor = tiny::model().tensor(&TensorRequest { required, ..request.clone() }).unwrap();
        tensor.inspect(|tensor| tensors.push(tensor.clone()))
    };
    oxherd_models::build(&metadata, Tensors::Callback(&mut supply), &RotaryOverrides::default()).unwrap();
    let describe = |Tensor { name, data_type, shape, .. }| TensorInfo { name, data_type, shape };
    let described = tensors.iter().cloned().map(describe).collect();
    let mut writer = Writer::create(desk.path(file), &metadata, described).unwrap();
    tensors.iter().for_each(|tensor| writer.write(tensor.data.bytes().unwrap()).unwrap());
    writer.finish().unwrap();
}

#[test]
fn a_reranker_scores_pairs_and_does_not_generate() {
    let desk = Desk::new();
    write(&desk, "bert.gguf", "bert", 2);
    write(&desk, "untyped.gguf", "bert", 1);
    let scores = |options: &str, input| -> Vec<f32> {
        let text = desk.pipe(&format!("embed --format raw -m {options}"), input).ok();
        text.lines().map(|line| line.parse().unwrap()).collect()
    };
    let (documents, pairs) = ("b c\nd\ne f g h\n", "a\tb c\na\td\na\te f g h\n");
    let typed = scores("bert.gguf -q a", documents);
    assert_eq!(scores("bert.gguf -ub 1", pairs), typed);

    // The second token type reaches the second text of a pair, and nothing else.
    let distance = |input| (scores("bert.gguf", input)[0] - scores("untyped.gguf", input)[0]).abs();
    assert!(
        distance(documents) < 1e-5 && distance(pairs) > 1e-4,
        "{} {}",
        distance(documents),
        distance(pairs)
    );

    let ranking: Value = serde_json::from_str(&desk.pipe("embed -m bert.gguf -q a", documents).ok()).unwrap();
    let entry = |entry: &Value| {
        (entry["index"].as_u64().unwrap() as usize, entry["relevance_score"].as_f64().unwrap() as f32)
    };
    let ranking: Vec<_> = ranking["results"].as_array().unwrap().iter().map(entry).collect();
    assert!(ranking.len() == 3 && ranking.is_sorted_by(|a, b| a.1 >= b.1));
    assert!(ranking.iter().all(|&(index, score)| typed[index] == score));

    desk.run("run -m bert.gguf -p a").fails(1, "`oxherd embed`");
    desk.run("logits -m bert.gguf --tokens 1 -o out.npy").fails(1, "`oxherd embed`");
    desk.run("embed -m bert.gguf -p a -c 17").fails(1, "16 positions");
}

#[test]
fn an_encoder_decoder_runs_with_no_template() {
    let desk = Desk::new();
    write(&desk, "t5.gguf", "t5", 1);
    let reply = |options| desk.run(&format!("run -m t5.gguf -p abc -n 8 {options}")).ok();
    assert_eq!(reply(""), reply("--raw"));
    let logits = |options| desk.logits(&format!("-m t5.gguf --tokens {options}")).1;
    assert_eq!(logits("7,8,9"), logits("7,8,9 --decoder-tokens 0,7,8 --chunk 1"));
    assert_ne!(logits("7,8,9"), logits("7,8,10"));
    desk.run("run -m t5.gguf -p a -sys b").fails(1, "no system message");
    desk.run("embed -m t5.gguf -p a").fails(1, "encoder-decoder");
    desk.run("logits -m m.gguf --tokens 1 --decoder-tokens 1 -o out.npy").fails(1, "only an encoder-decoder");
}
