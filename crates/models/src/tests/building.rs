//! What a built model looks like, and what is refused.

use oxherd_gguf::{Gguf, LoadMode, Metadata, Tensor, TensorData, Value};
use oxherd_graph::{GraphId, Norm, Op, Rows};
use oxherd_quant::DataType;
use proptest::{prelude::*, test_runner::RngSeed};

use super::oracle::run;
use crate::{Error, HIDDEN, LOGITS, Model, RotaryOverrides, Scaling, Tensors, build, random::RandomLlama};

fn tiny() -> RandomLlama {
    RandomLlama { vocabulary: 53, width: 32, feed_forward: 64, ..RandomLlama::default() }
}

fn changed(changes: &[(&str, Value)]) -> Metadata {
    let mut metadata = tiny().metadata();
    changes.iter().for_each(|(key, value)| metadata.insert(*key, value.clone()));
    metadata
}

fn with(changes: &[(&str, Value)], overrides: RotaryOverrides) -> Result<Model, Error> {
    build(&changed(changes), Tensors::File(&tiny().tensors()?), &overrides)
}

fn from_tensors(tensors: &[Tensor]) -> Result<Model, Error> {
    build(&tiny().metadata(), Tensors::File(tensors), &RotaryOverrides::default())
}

fn zeros(name: &str, shape: &[usize]) -> Tensor {
    let data = TensorData::from_bytes(vec![0; 4 * shape.iter().product::<usize>()]);
    Tensor { name: name.to_owned(), data_type: DataType::F32, shape: shape.to_vec(), data }
}

#[track_caller]
fn assert_refused(result: Result<Model, Error>, text: &str) {
    let message = result.map(|model| model.info).expect_err(text).to_string();
    assert!(message.contains(text), "{message:?} should contain {text:?}");
}

#[test]
fn bad_metadata_is_refused_by_name() {
    let cases: &[(&str, Value, &str)] = &[
        ("general.architecture", "bert2".into(), "\"bert2\" is not supported; this version runs: llama"),
        ("llama.attention.head_count", 0_u32.into(), "head_count is 0"),
        ("llama.attention.head_count", 5_u32.into(), "head_count is 5, but must be a divisor"),
        ("llama.attention.head_count", vec![4_u32, 0].into(), "head_count is 0"),
        ("llama.attention.head_count", vec![4_u32; 3].into(), "3 values"),
        ("llama.attention.head_count_kv", 3_u32.into(), "head_count_kv is 3"),
        ("llama.attention.key_length", u32::MAX.into(), "key_length is 4294967295"),
        ("llama.block_count", u32::MAX.into(), "block_count is 4294967295"),
        ("llama.block_count", 3_u32.into(), "lacks tensor blk.2.attn_norm.weight, of shape [32]"),
        ("llama.block_count", 1_u32.into(), "no use for tensor blk.1.attn_k.weight and 8 more"),
        ("llama.nextn_predict_layers", 2_u32.into(), "nextn_predict_layers is 2"),
        ("llama.context_length", 0_u32.into(), "context_length is 0"),
        ("llama.embedding_length", "32".into(), "embedding_length"),
        ("llama.expert_count", 8_u32.into(), "llama.expert_used_count"),
        ("llama.pooling_type", 5_u32.into(), "pooling_type is 5"),
        ("llama.attention.layer_norm_rms_epsilon", f32::NAN.into(), "epsilon is NaN"),
        ("llama.rope.dimension_count", 7_u32.into(), "dimension_count is 7"),
        ("llama.rope.dimension_count", 10_u32.into(), "dimension_count is 10"),
        ("llama.rope.freq_base", 0_f32.into(), "freq_base is 0"),
        ("llama.rope.scaling.factor", f32::INFINITY.into(), "factor is inf"),
        ("llama.rope.scaling.type", "longrope".into(), "\"longrope\" scaling"),
        ("prism.hadamard.version", 1_u32.into(), "Hadamard"),
        (
            "tokenizer.ggml.tokens",
            vec!["a"; 52].into(),
            "[32, 53], but the model's metadata calls for [32, 52]",
        ),
    ];
    for (key, value, text) in cases {
        assert_refused(with(&[(key, value.clone())], RotaryOverrides::default()), text);
    }
}

#[test]
fn a_missing_key_is_named() {
    let tensors = tiny().tensors().unwrap();
    for (key, _) in
        tiny().metadata().iter().filter(|(key, _)| !key.ends_with("_kv") && key.starts_with("llama"))
    {
        let mut metadata = tiny().metadata();
        metadata.remove(key);
        assert_refused(build(&metadata, Tensors::File(&tensors), &RotaryOverrides::default()), key);
    }
}

#[test]
fn bad_overrides_are_refused_by_name() {
    let none = RotaryOverrides::default();
    assert_refused(with(&[], RotaryOverrides { freq_base: Some(-1.0), ..none }), "--rope-freq-base is -1");
    assert_refused(
        with(&[], RotaryOverrides { freq_scale: Some(f32::INFINITY), ..none }),
        "--rope-freq-scale",
    );
    assert_refused(
        with(&[], RotaryOverrides { yarn_ext_factor: Some(f32::NAN), ..none }),
        "--yarn-ext-factor",
    );
    assert_refused(with(&[], RotaryOverrides { yarn_beta_slow: Some(0.0), ..none }), "--yarn-beta-slow is 0");
    assert!("ntk".parse::<Scaling>().unwrap_err().to_string().contains("none, linear or yarn"));
}

#[test]
fn tensors_that_do_not_fit_are_refused_by_name() {
    let plus = |tensor: Tensor| {
        let mut tensors = tiny().tensors().unwrap();
        tensors.retain(|other| other.name != tensor.name);
        tensors.push(tensor);
        from_tensors(&tensors)
    };
    assert_refused(plus(zeros("blk.1.ffn_up.weight", &[64, 32])), "blk.1.ffn_up.weight has shape [64, 32]");
    assert_refused(plus(zeros("blk.0.attn_q.bias", &[31])), "[31], but the model's metadata calls for [32]");
    assert_refused(plus(zeros("blk.0.attn_q.shift", &[1])), "no use for tensor blk.0.attn_q.shift:");
    assert_refused(plus(zeros("rope_freqs.weight", &[4])), "a value of rope_freqs.weight is 0");
    let short =
        Tensor { data: TensorData::from_bytes(vec![0; 4]), ..zeros("blk.0.attn_q.weight", &[32, 32]) };
    assert_refused(plus(short), "blk.0.attn_q.weight: it has 4 bytes");
    plus(zeros("output_norm.weight", &[32, 1, 1])).unwrap();
}

#[test]
fn drafting_layers_are_skipped() {
    let model = with(&[("llama.nextn_predict_layers", 1_u32.into())], RotaryOverrides::default()).unwrap();
    assert_eq!(model.info.layers, 1);
    assert!(model.network.weights().iter().all(|weight| !weight.name.starts_with("blk.1.")));
}

#[test]
fn the_context_reaches_as_far_as_scaling_stretches_it() {
    let context =
        |changes: &[(&str, Value)], overrides| with(changes, overrides).unwrap().info.context_length;
    let none = RotaryOverrides::default();
    let quarter = RotaryOverrides { freq_scale: Some(0.25), ..none };
    let yarn = RotaryOverrides { scaling: Some(Scaling::Yarn), ..quarter };
    let doubled = [("llama.rope.scaling.factor", 2_f32.into())];
    assert_eq!(context(&[], none), 1024);
    assert_eq!(context(&[], quarter), 4096);
    assert_eq!(context(&[], RotaryOverrides { freq_scale: Some(1.0 / 3.0), ..none }), 3072);
    assert_eq!(context(&[], RotaryOverrides { scaling: Some(Scaling::None), ..quarter }), 1024);
    assert_eq!(context(&[], RotaryOverrides { yarn_orig_ctx: Some(512), ..yarn }), 2048);
    assert_eq!(context(&doubled, none), 1024);
    assert_eq!(context(&doubled, quarter), 2048);
    assert_eq!(context(&[doubled[0].clone(), ("llama.rope.scaling.type", "yarn".into())], none), 2048);
    // With heads of 8, the slowest pair goes as the base to the power of -3/4.
    assert_eq!(context(&[], RotaryOverrides { freq_base: Some(160_000.0), ..none }), 8192);
    assert_eq!(context(&[], RotaryOverrides { freq_scale: Some(1e-30), ..none }), i32::MAX as usize);
}

#[test]
fn the_stream_can_be_tapped_and_the_last_norm_runs_on_wanted_rows() {
    let mut network = tiny().build().unwrap().network;
    let optimized = network.clone().optimize();
    let graph = &optimized.graphs()[0];
    let is_last = |norm: &Norm| optimized.weights()[norm.weight.unwrap().0].name == "output_norm.weight";
    let norms = graph.nodes.iter().filter(|node| matches!(&node.op, Op::Norm(norm) if is_last(norm)));
    assert_eq!(norms.map(|node| graph.rows(node)).collect::<Vec<_>>(), [Rows::Wanted]);

    network.tap(GraphId(0), "blk.1.out").unwrap();
    let weight =
        network.weights().iter().find(|weight| weight.name == "output_norm.weight").unwrap().decode();
    let (stream, hidden) = (run(network.clone(), "blk.1.out"), run(network, HIDDEN));
    let size = (stream[..32].iter().map(|x| x * x).sum::<f32>() / 32.0 + 1e-5).sqrt();
    for ((x, weight), normed) in stream.iter().zip(weight.unwrap()).zip(hidden) {
        assert!((x / size * weight - normed).abs() < 1e-5);
    }
}

#[test]
fn a_random_model_is_the_same_from_memory_and_from_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("random.gguf");
    let random = RandomLlama { data_type: DataType::Q5_1, biases: true, ..tiny() };
    random.write(&path).unwrap();
    let file = Gguf::open(&path, LoadMode::None).unwrap();
    let model = build(&file.metadata, Tensors::File(file.tensors()), &RotaryOverrides::default()).unwrap();
    let logits = run(model.network, LOGITS);
    assert_eq!(logits, run(random.build().unwrap().network, LOGITS));
    assert_ne!(logits, run(RandomLlama { seed: 1, ..random }.build().unwrap().network, LOGITS));
    assert_refused(
        RandomLlama { data_type: DataType::Q4K, ..tiny() }.build(),
        "32 values do not fill whole Q4_K",
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_sizes_give_an_error_or_a_model_that_runs(
        changes in prop::collection::vec(
            (
                prop::sample::select(&[
                    "vocab_size", "embedding_length", "block_count", "context_length", "feed_forward_length",
                    "attention.head_count", "attention.head_count_kv", "attention.key_length",
                    "attention.value_length", "rope.dimension_count", "nextn_predict_layers",
                    "rope.scaling.original_context_length",
                ][..]),
                prop_oneof![0..10_u64, (0..64_u32).prop_map(|power| 1 << power), Just(u64::MAX)],
            ),
            1..4,
        ),
    ) {
        let mut metadata = changed(&[("llama.rope.scaling.type", "yarn".into())]);
        changes.iter().for_each(|(key, size)| metadata.insert(format!("llama.{key}"), *size));
        if let Ok(model) = build(&metadata, Tensors::File(&tiny().tensors()?), &RotaryOverrides::default()) {
            prop_assert!(run(model.network, LOGITS).iter().all(|logit| logit.is_finite()));
        }
    }
}
