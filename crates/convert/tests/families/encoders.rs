//! The cases of `scripts/encoders_fixture.py`.

use oxherd_models::{Kind, Pooling};

use crate::family::Case;

fn checked(name: &str, kind: Kind, pooling: Option<Pooling>) -> Case {
    let case = Case::new("encoders", name);
    case.check();
    let info = case.model().unwrap().info;
    assert_eq!((info.kind, info.pooling), (kind, pooling));
    case
}

#[test]
fn bert() {
    let case = checked("bert", Kind::Encoder, Some(Pooling::Cls));
    case.notices_option("/num_attention_heads", 3);
    case.refuses_option("/hidden_act", "relu", "hidden_act");
    case.refuses_option("/position_embedding_type", "relative_key", "position_embedding_type");
    case.refuses_key("context_length", 1_u32 << 30, "position_embd.weight");
}

#[test]
fn classifiers() {
    let case = checked("bert-classifier", Kind::Encoder, Some(Pooling::Rank));
    assert_eq!(case.model().unwrap().info.labels[9..], ["label 9", "label 10"]);
    case.refuses_key("classifier.activation", "relu", "classifier.activation");
    checked("xlm-roberta-classifier", Kind::Encoder, Some(Pooling::Rank)).notices_option("/pad_token_id", 8);
}

#[test]
fn nomic_bert() {
    let case = checked("nomic-bert", Kind::Encoder, None);
    case.notices_the_other_pairing();
    case.notices_key("rope.freq_base", 1000_f32);
    case.refuses_option("/prenorm", true, "prenorm");
}

#[test]
fn nomic_bert_with_experts() {
    let case = checked("nomic-bert-moe", Kind::Encoder, None);
    case.notices_the_other_pairing();
    case.notices_key("expert_used_count", 1_u32);
    case.refuses_key("expert_used_count", 6_u32, "from 1 to 5");
}

#[test]
fn t5() {
    let mut case = checked("t5", Kind::EncoderDecoder, None);
    case.notices_option("/scale_decoder_outputs", false);
    case.refuses_option("/relative_attention_max_distance", 64, "relative_attention_max_distance");
    case.refuses_key("attention.relative_buckets_count", 1_u32, "from 4 to");
    // As llama.cpp converts a tied model.
    case.tensors.retain(|tensor| tensor.name != "output.weight");
    case.check();
}

#[test]
fn flan_t5() {
    checked("flan-t5", Kind::EncoderDecoder, None).refuses_option(
        "/feed_forward_proj",
        "gated-silu",
        "gated-silu",
    );
    checked("t5encoder", Kind::Encoder, None);
}
