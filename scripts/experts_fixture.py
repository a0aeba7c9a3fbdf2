"""Writes transformers' outputs for the family with experts."""

import json
from pathlib import Path
from typing import Any

import torch
from family_fixture import Case, Shapes, run_transformers, write
from safetensors.torch import load_file, save_file
from seeded_weights import Floats
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

SIZES: dict[str, Any] = {
    "vocab_size": 53,
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rope_theta": 2000.0,
    "num_experts_per_tok": 3,
}
YARN: dict[str, Any] = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
QWEN: dict[str, Any] = SIZES | {"head_dim": 12, "num_experts": 7, "moe_intermediate_size": 22}
GPT_OSS: dict[str, Any] = SIZES | {
    "head_dim": 12,
    "num_local_experts": 7,
    "sliding_window": 9,
    "rope_scaling": YARN,
}
# Every expert is used, since rounding the inputs of quantized products would move a choice near a tie.
GPT_OSS_PACKED: dict[str, Any] = GPT_OSS | {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_local_experts": 3,
    "quantization_config": {"quant_method": "mxfp4"},
}
DEEPSEEK: dict[str, Any] = SIZES | {
    "num_hidden_layers": 3,
    "num_key_value_heads": 6,
    "first_k_dense_replace": 1,
    "kv_lora_rank": 32,
    "q_lora_rank": 20,
    "qk_nope_head_dim": 10,
    "qk_rope_head_dim": 8,
    "v_head_dim": 14,
    "n_routed_experts": 12,
    "n_shared_experts": 2,
    "moe_intermediate_size": 22,
    "routed_scaling_factor": 1.5,
    "rope_scaling": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707},
}
GROUPS: dict[str, Any] = {"n_group": 4, "topk_group": 2}
# Wide biases reach the gate's limit, and small outputs keep the experts from drowning attention.
GPT_OSS_SPREAD = {"sinks": (1.0, 4.0), "gate_up_proj_bias": (0.0, 16.0), "down_proj$": (0.0, 1 / 32)}


def config(name: str, model_type: str, options: dict[str, Any]) -> dict[str, Any]:
    return {"architectures": [name], "model_type": model_type} | options


def fused(saved: Shapes) -> Shapes:
    """All of a layer's experts in two tensors, as transformers holds them."""
    shapes = {name: shape for name, shape in saved.items() if ".experts." not in name}
    for layer in range(2):
        shapes[f"model.layers.{layer}.mlp.experts.gate_up_proj"] = [7, 44, 48]
        shapes[f"model.layers.{layer}.mlp.experts.down_proj"] = [7, 48, 22]
    return shapes


def packed(saved: Shapes) -> Shapes:
    shapes: Shapes = {}
    for name, shape in saved.items():
        if name.endswith("_proj"):
            scales = [shape[0], shape[2], shape[1] // 32]
            shapes |= {f"{name}_blocks": [*scales, 16], f"{name}_scales": scales}
        else:
            shapes[name] = shape
    return shapes


def run_unpacked(folder: Path, tokens: list[int]) -> Floats:
    """transformers runs MXFP4 only on a GPU, so its own decoder makes a plain checkpoint first."""
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    for name in [name.removesuffix("_blocks") for name in tensors if name.endswith("_blocks")]:
        blocks, scales = tensors.pop(f"{name}_blocks"), tensors.pop(f"{name}_scales")
        tensors[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).contiguous()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    options = json.loads((folder / "config.json").read_text())
    del options["quantization_config"]
    (folder / "config.json").write_text(json.dumps(options))
    return run_transformers(Case("unpacked", options), folder, tokens)


def with_draft_layer(saved: Shapes) -> Shapes:
    return saved | {"model.layers.3.enorm.weight": [48]}


def qwen(**options: Any) -> dict[str, Any]:
    return config("Qwen3MoeForCausalLM", "qwen3_moe", QWEN | options)


def deepseek(version: int, **options: Any) -> dict[str, Any]:
    return config(f"DeepseekV{version}ForCausalLM", f"deepseek_v{version}", DEEPSEEK | options)


CASES = [
    Case("qwen3moe", qwen(norm_topk_prob=True, rope_scaling=YARN)),
    Case(
        "qwen3moe_fused",
        qwen(tie_word_embeddings=True),
        tensors=fused,
        not_in_llama_cpp="it always normalizes the experts' weights",
    ),
    Case("gpt_oss", config("GptOssForCausalLM", "gpt_oss", GPT_OSS), spread=GPT_OSS_SPREAD),
    Case(
        "gpt_oss_untruncated",
        config("GptOssForCausalLM", "gpt_oss", GPT_OSS | {"rope_scaling": YARN | {"truncate": False}}),
        spread=GPT_OSS_SPREAD,
        not_in_llama_cpp="it always rounds the ends of YaRN's ramp to whole pairs",
    ),
    Case(
        "gpt_oss_mxfp4",
        config("GptOssForCausalLM", "gpt_oss", GPT_OSS_PACKED),
        spread={"_blocks": (128, 256), "gate_up_proj_scales": (122, 3), "down_proj_scales": (121, 3)},
        bytes=["_blocks", "_scales"],
        tensors=packed,
        run=run_unpacked,
    ),
    Case("deepseek_v2_lite", deepseek(2, q_lora_rank=None)),
    Case(
        "deepseek_v2",
        deepseek(2, topk_method="group_limited_greedy", **GROUPS),
        # With most seeds some token is so near a tie that the F16 cache changes its experts.
        seed="b",
        not_in_llama_cpp="it ranks groups by their two best experts, as in V3",
    ),
    Case(
        "deepseek_v3",
        deepseek(
            3, rope_scaling=YARN | {"mscale": 2.0, "mscale_all_dim": 1.0}, scoring_func="sigmoid", **GROUPS
        ),
        spread={"e_score_correction_bias": (0.0, 0.5)},
        tensors=with_draft_layer,
    ),
    Case(
        "deepseek_v3_halves",
        deepseek(3, rope_scaling=YARN, rope_interleave=False, n_group=1, topk_group=1, norm_topk_prob=False),
    ),
]

if __name__ == "__main__":
    write("experts", CASES)
