"""Writes transformers' outputs for the hybrid family."""

from typing import Any

from family_fixture import Case, Shapes, write

LINEAR, FULL = "linear_attention", "full_attention"
ROTARY: dict[str, Any] = {
    "rope_type": "default",
    "rope_theta": 2000.0,
    "partial_rotary_factor": 0.5,
    "mrope_interleaved": True,
    "mrope_section": [3, 3, 2],
}
TEXT: dict[str, Any] = {
    "vocab_size": 53,
    "hidden_size": 40,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 256,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 20,
    "linear_value_head_dim": 20,
    "rope_parameters": ROTARY,
}
EXPERTS: dict[str, Any] = {
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 28,
    "shared_expert_intermediate_size": 26,
}
VISION: dict[str, Any] = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 1,
    "patch_size": 2,
    "out_hidden_size": 40,
    "num_position_embeddings": 4,
}
# Most norms multiply by one plus their weights. Slow decays make the state matter far back.
SPREAD = {r"(layernorm|[qk]_norm|model\.norm)\.weight": (0.0, 1.0), "A_log": (-2.5, 4.0)}


def with_draft_layer(shapes: Shapes) -> Shapes:
    return shapes | {"mtp.fc.weight": [40, 80], "mtp.layers.0.input_layernorm.weight": [40]}


def with_stacked_experts(shapes: Shapes) -> Shapes:
    """The layout of the published checkpoints, which have one tensor for all of a layer's experts."""
    stacked = {name: shape for name, shape in shapes.items() if ".experts." not in name}
    for layer in range(TEXT["num_hidden_layers"]):
        experts = f"model.language_model.layers.{layer}.mlp.experts"
        stacked |= {f"{experts}.gate_up_proj": [5, 56, 40], f"{experts}.down_proj": [5, 40, 28]}
    return with_draft_layer(stacked)


def whole(name: str, model_type: str, **text: Any) -> dict[str, Any]:
    return {
        "architectures": [name],
        "model_type": model_type,
        "text_config": {"model_type": f"{model_type}_text", "mtp_num_hidden_layers": 1} | TEXT | text,
        "vision_config": VISION,
    }


YARN = ROTARY | {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 16}
CASES = [
    Case(
        "qwen35",
        whole(
            "Qwen3_5ForConditionalGeneration",
            "qwen3_5",
            intermediate_size=70,
            layer_types=[LINEAR, FULL, LINEAR, LINEAR],
        ),
        spread=SPREAD,
        tensors=with_draft_layer,
    ),
    Case(
        "qwen35_text",
        {"architectures": ["Qwen3_5ForCausalLM"], "model_type": "qwen3_5_text"}
        | TEXT
        | {
            "intermediate_size": 70,
            "full_attention_interval": 2,
            "linear_value_head_dim": 70,
            "linear_conv_kernel_dim": 3,
            "attention_bias": True,
            "tie_word_embeddings": True,
        },
        spread=SPREAD,
        not_in_llama_cpp="it has no biased attention output, and its values are as wide as its keys",
    ),
    Case(
        "qwen35moe",
        whole("Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", rope_parameters=YARN, **EXPERTS),
        spread=SPREAD,
        tensors=with_stacked_experts,
    ),
    Case(
        "qwen35moe_text",
        {"architectures": ["Qwen3_5MoeForCausalLM"], "model_type": "qwen3_5_moe_text"} | TEXT | EXPERTS,
        spread=SPREAD,
    ),
]

if __name__ == "__main__":
    write("hybrid", CASES)
