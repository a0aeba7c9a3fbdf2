//! Which `config.json` files are refused. `oxherd-convert` tests the logits of those that are not.

use serde_json::{Value, json};

use crate::{Error, checkpoint::Recipe};

fn recipe(changes: &Value) -> Result<Recipe, Error> {
    let mut config = json!({
        "model_type": "llama", "vocab_size": 50, "hidden_size": 32, "intermediate_size": 40,
        "num_hidden_layers": 2, "num_attention_heads": 8, "max_position_embeddings": 8192,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Recipe::new(&config, &|_| Ok(None))
}

#[test]
fn options_that_we_lack_are_refused_by_name() {
    for (changes, text) in [
        (json!({"architectures": ["UnheardOfForCausalLM"]}), "\"UnheardOfForCausalLM\" are not supported"),
        (json!({"architectures": ["LlamaForSequenceClassification"]}), "reads: LlamaForCausalLM"),
        (json!({"model_type": null}), "architectures in config.json is absent"),
        (json!({"hidden_act": "gelu"}), "hidden_act in config.json asks for the activation \"gelu\""),
        (json!({"quantization_config": {"quant_method": "awq"}}), "quantization_config"),
        (json!({"model_type": "mistral", "sliding_window": 512}), "sliding_window"),
        (json!({"model_type": "mistral"}), "a window of 4096 tokens within a context of 8192"),
        (json!({"is_causal": false}), "is_causal"),
        (json!({"use_bidirectional_attention": true}), "use_bidirectional_attention"),
        (json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        (json!({"rope_parameters": {"partial_rotary_factor": 0.5}}), "rope_parameters.partial_rotary_factor"),
        (json!({"rope_parameters": {"full_attention": {"rope_theta": 5}}}), "rope_parameters.full_attention"),
        (
            json!({"rope_scaling": {"type": "dynamic", "factor": 2}}),
            "rope_scaling.type in config.json asks for",
        ),
        (json!({"rope_parameters": {"rope_type": "longrope"}}), "\"longrope\" rotary scaling"),
        (json!({"rope_scaling": {"rope_type": "linear"}}), "rope_scaling.factor in config.json is absent"),
        (json!({"rope_scaling": {"rope_type": "yarn", "attn_factor": 0.9}}), "attn_factor"),
        (json!({"rope_theta": -1}), "rope_theta in config.json is -1"),
        (json!({"num_attention_heads": 0}), "num_attention_heads in config.json is 0"),
        (json!({"num_attention_heads": 5}), "a divisor of hidden_size"),
        (json!({"num_key_value_heads": 3}), "a divisor of the 8 query heads"),
        (json!({"head_dim": 5}), "an even number"),
        (json!({"num_hidden_layers": 1_000_000_000}), "num_hidden_layers"),
        (json!({"hidden_size": "32"}), "hidden_size in config.json is \"32\""),
        (json!({"vocab_size": null}), "vocab_size in config.json is absent"),
        (json!({"rms_norm_eps": -1}), "epsilon is -1"),
    ] {
        let message = recipe(&changes).expect_err(text).to_string();
        assert!(message.contains(text), "{message:?} should contain {text:?}");
    }
}

#[test]
fn options_that_change_nothing_are_accepted() {
    let plain = recipe(&json!({})).unwrap();
    for changes in [
        json!({"model_type": "mistral", "sliding_window": 8192}),
        json!({"model_type": "mistral", "sliding_window": null}),
        json!({"quantization_config": null, "rope_scaling": {}, "partial_rotary_factor": 1.0}),
        json!({"hidden_act": "swish", "pretraining_tp": 2, "max_position_embeddings": 8192.0}),
    ] {
        let other = recipe(&changes).unwrap();
        assert_eq!(
            (&other.metadata, format!("{:?}", other.tensors)),
            (&plain.metadata, format!("{:?}", plain.tensors))
        );
    }
}
