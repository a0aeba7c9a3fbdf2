//! Models with indexed attention.

use oxherd_gguf::TensorData;

use crate::family::Case;

#[test]
fn qwen4exp() {
    let case = Case::new("sparse", "qwen4exp");
    case.check();
    case.notices_the_other_pairing();
    case.notices_key("attention.indexer.top_k", 16_u32);
    case.notices_key("ple.eos_token_id", 12_u32);
    case.notices_option("/indexer_compress_ratio", 3);
    case.notices_option("/seed", 1235);
}

#[test]
fn qwen4exp_with_no_n_grams_and_blocks_that_straddle_pages() {
    Case::new("sparse", "qwen4exp-plain").check();
}

/// llama.cpp's converter stacks each mixer's two matrices, and has no key for the table's padding.
#[test]
fn qwen4exp_as_llama_cpp_writes_it() {
    let mut case = Case::new("sparse", "qwen4exp");
    assert_eq!(case.metadata.require::<u64>("qwen4exp.ple.table_rows").unwrap(), 640);
    case.metadata.remove("qwen4exp.ple.table_rows");
    let below: Vec<_> =
        case.tensors.extract_if(.., |tensor| tensor.name.ends_with("_inject.weight")).collect();
    assert_eq!(below.len(), 8);
    for below in below {
        let name = below.name.replace("_inject", "_down");
        let above = case.tensors.iter_mut().find(|tensor| tensor.name == name).unwrap();
        above.name = name.replace("_down", "_down_inject");
        above.shape[1] += below.shape[1];
        above.data =
            TensorData::from_bytes([above.data.bytes().unwrap(), below.data.bytes().unwrap()].concat());
    }
    case.check();
}

#[test]
fn qwen4exp_refuses_what_it_cannot_run() {
    let case = Case::new("sparse", "qwen4exp");
    case.refuses_option("/output_gate_type", "silu", "output_gate_type");
    case.refuses_option("/ple_layer_ids", vec![1, 2], "more than one layer");
    case.refuses_option("/indexer_kv_heads", 2, "several key heads");
    case.refuses_option("/ngram_size", 1, "n-gram heads");
    case.refuses_key("attention.compress_ratios", vec![0_u32, 0, 4, 2], "blocks of several sizes");
    case.refuses_key("attention.compress_ratios", vec![u32::MAX; 4], "from 1 to 256");
    case.refuses_key("attention.indexer.top_k", 13_u32, "whole blocks of 4");
    case.refuses_key("hyper_connection.count", u32::MAX, "from 1 to 64");
    case.refuses_key("ple.layers", vec![4_u32], "below 4");
    case.refuses_key("ple.layer_multipliers", vec![3_u64], "the length of");
    case.refuses_key("ple.head_vocab_sizes", vec![0_u64; 6], "head_vocab_sizes");
    case.refuses_key("ple.head_offsets", vec![u64::MAX; 6], "head_offsets");
    case.refuses_key("ple.head_offsets", vec![9000_u64; 6], "per_layer_token_embd");
}
