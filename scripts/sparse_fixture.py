"""Writes transformers' outputs for the architectures with indexed attention.

Needs: pip install numpy torch transformers
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from family_fixture import Case, Shapes, write
from seeded_weights import Floats

TEXT: dict[str, Any] = {
    "model_type": "qwen4_exp_text",
    "vocab_size": 61,
    "hidden_size": 48,
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "linear_attention", "full_attention", "full_attention"],
    "max_position_embeddings": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "output_gate_type": "sigmoid",
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 20,
    "shared_expert_intermediate_size": 28,
    "hc_count": 3,
    "hc_lowrank": 10,
    "indexer_n_heads": 7,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 24,
    "indexer_budget": 12,
    "indexer_compress_ratio": 4,
    "ple_layer_ids": [2],
    "ngram_size": 3,
    "heads_per_ngram": 3,
    "ngram_vocab_size_base": 90,
    "make_ngram_vocab_size_divisible_by": 16,
    "split_ngram_parts": 4,
    "eos_token_id": 11,
}
PLAIN: dict[str, Any] = TEXT | {
    "num_hidden_layers": 2,
    "layer_types": None,
    "full_attention_interval": 2,
    "ple_layer_ids": [],
    "indexer_compress_ratio": 3,
    "tie_word_embeddings": True,
}
# These norms add one to their weights.
SPREAD = {r"(hc_norm|[qk]_(layer)?norm|norm_(key|query|conv))\.weight$": (0.0, 1.0)}


def without_hash_constants(shapes: Shapes) -> Shapes:
    """Leaves transformers to work them out from the options."""
    return {name: shape for name, shape in shapes.items() if ".ple_embedding." not in name or len(shape) == 2}


def run(folder: Path, tokens: list[int]) -> Floats:
    model, report = transformers.Qwen4ExpForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if missing := set(report["missing_keys"]) - {name for name, _ in model.named_buffers()}:
        raise SystemExit(f"transformers finds no {missing}")
    with torch.no_grad():
        return np.asarray(model(torch.tensor([tokens])).logits[0].numpy(), dtype=np.float32)


def case(name: str, config: dict[str, Any], seed: str) -> Case:
    config = {"architectures": ["Qwen4ExpForCausalLM"]} | config
    return Case(name, config, spread=SPREAD, seed=seed, tensors=without_hash_constants, run=run)


if __name__ == "__main__":
    write("sparse", [case("qwen4exp", TEXT, ""), case("qwen4exp-plain", PLAIN, "")])
