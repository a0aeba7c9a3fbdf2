"""Writes transformers' outputs for the windowed family."""

from typing import Any

from family_fixture import Case, Shapes, write

NEAR, FULL = "sliding_attention", "full_attention"
SIZES: dict[str, Any] = {
    "vocab_size": 53,
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 12,
    "max_position_embeddings": 256,
    "sliding_window": 9,
}
GEMMA3: dict[str, Any] = SIZES | {
    "num_hidden_layers": 3,
    "sliding_window_pattern": 3,
    "query_pre_attn_scalar": 5,
    "final_logit_softcapping": 3.0,
    "rope_theta": 3000.0,
    "rope_local_base_freq": 50.0,
    "rope_scaling": {"rope_type": "linear", "factor": 4.0},
}
# Like the published 4B model's, it leaves the number of heads and the pattern to their defaults.
GEMMA3_TEXT: dict[str, Any] = {key: size for key, size in SIZES.items() if key != "num_attention_heads"} | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 6,
    "query_pre_attn_scalar": 12,
    "rope_parameters": {
        NEAR: {"rope_type": "default", "rope_theta": 80.0},
        FULL: {
            "rope_type": "yarn",
            "rope_theta": 900.0,
            "factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
}
TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
GEMMA4: dict[str, Any] = SIZES | {
    "final_logit_softcapping": 3.0,
    "rope_parameters": {
        NEAR: {"rope_type": "default", "rope_theta": 50.0},
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 3000.0},
    },
}
# As in E2B: shared caches, a wider feed-forward in the layers that share, and per-layer embeddings.
GEMMA4_SMALL: dict[str, Any] = GEMMA4 | {
    "num_hidden_layers": 6,
    "layer_types": [NEAR, NEAR, FULL] * 2,
    "global_head_dim": 24,
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 10,
    "vocab_size_per_layer_input": 53,
}
# As in 26B-A4B: experts, and fewer heads, whose keys are their values, in the layers with no window.
GEMMA4_EXPERTS: dict[str, Any] = GEMMA4 | {
    "model_type": "gemma4_text",
    "num_hidden_layers": 2,
    "layer_types": [NEAR, FULL],
    "per_layer_config": {"1": {"head_dim": 24, "num_key_value_heads": 1}},
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "use_bidirectional_attention": "vision",
    "enable_moe_block": True,
    "num_experts": 7,
    "top_k_experts": 3,
    "moe_intermediate_size": 22,
}
GEMMA4_UNIFIED: dict[str, Any] = GEMMA4 | {
    "model_type": "gemma4_unified_text",
    "num_hidden_layers": 2,
    "global_head_dim": 16,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 3,
}
GEMMA3_SPREAD = {r"norm\.weight": (0.0, 1.0), "embed_tokens": (0.0, 0.5)}
# Gemma 4 does not divide its scores, so the norms of its queries and keys are small.
GEMMA4_SPREAD = {
    r"layernorm_\d|layer_scalar|per_expert_scale": (1.0, 1.0),
    r"router\.scale": (8.0, 8.0),
    "[qk]_norm": (0.5, 0.5),
}


def config(name: str, model_type: str, **options: Any) -> dict[str, Any]:
    return {"architectures": [name], "model_type": model_type} | options


def with_unused_keys(saved: Shapes) -> Shapes:
    """Published checkpoints keep the matrices of layers that read another's cache."""
    return saved | {"model.layers.4.self_attn.k_proj.weight": [24, 48]}


CASES = [
    Case("gemma3", config("Gemma3ForCausalLM", "gemma3_text", **GEMMA3), spread=GEMMA3_SPREAD),
    Case(
        "gemma3_with_tower",
        config(
            "Gemma3ForConditionalGeneration",
            "gemma3",
            text_config=GEMMA3_TEXT,
            vision_config=TOWER | {"image_size": 8, "patch_size": 4, "vision_use_head": False},
            mm_tokens_per_image=4,
        ),
        spread=GEMMA3_SPREAD,
    ),
    Case(
        "gemma4",
        config("Gemma4ForCausalLM", "gemma4_text", **GEMMA4_SMALL),
        spread=GEMMA4_SPREAD,
        tensors=with_unused_keys,
    ),
    Case(
        "gemma4_experts",
        config("Gemma4ForConditionalGeneration", "gemma4", text_config=GEMMA4_EXPERTS),
        spread=GEMMA4_SPREAD,
    ),
    Case(
        "gemma4_unified",
        config("Gemma4UnifiedForConditionalGeneration", "gemma4_unified", text_config=GEMMA4_UNIFIED),
        spread=GEMMA4_SPREAD,
    ),
]

if __name__ == "__main__":
    write("windowed", CASES)
