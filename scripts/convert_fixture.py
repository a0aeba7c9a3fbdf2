"""Writes transformers' logits for tiny checkpoints, which crates/convert must match.

Needs: pip install numpy torch transformers
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from seeded_weights import CRATES, TOKENS, VOCABULARY, sample, save, weights
from transformers import AutoConfig, AutoModelForCausalLM

BASE: dict[str, Any] = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 70,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
}
ORIGINAL = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 64}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL: 64}
MISTRAL = {"architectures": ["MistralForCausalLM"], "model_type": "mistral"}
CASES: dict[str, dict[str, Any]] = {
    "defaults": {},
    "tied": {"tie_word_embeddings": True, "rope_theta": 500, "rope_scaling": None, "rms_norm_eps": 0.01},
    "biases": {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 2, "head_dim": 10},
    "mistral": MISTRAL | {"num_attention_heads": 16, "head_dim": 6, "sliding_window": None},
    "linear": {"rope_scaling": {"type": "linear", "factor": 3.0}},
    "new spelling": {"rope_parameters": {"rope_type": "default", "rope_theta": 300.0}},
    "yarn": {"rope_parameters": YARN | {"rope_theta": 2000.0}},
    "yarn ramp": {"rope_scaling": YARN | {"beta_fast": 4, "beta_slow": 0.5, "truncate": False}},
    "yarn attention factor": {"rope_scaling": YARN | {"attention_factor": 0.9}},
    "yarn mscale": {"rope_scaling": YARN | {"factor": None, "mscale": 0.5, "mscale_all_dim": 2.0}},
    "llama3": {"rope_scaling": LLAMA3, "rope_theta": 5000.0, "num_key_value_heads": 1},
}


def run(name: str, options: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(BASE | options))
        config = AutoConfig.from_pretrained(folder)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    shapes = {}
    with torch.no_grad():
        for tensor, parameter in model.named_parameters():
            parameter.copy_(torch.from_numpy(weights(tensor, parameter.shape)))
            shapes[tensor.replace(".0.", ".#.").replace(".1.", ".#.")] = list(parameter.shape)
        logits = model(torch.tensor([TOKENS])).logits[0].numpy()
    return {"name": name, "config": BASE | options, "tensors": shapes, "logits": sample(logits)}


if __name__ == "__main__":
    save(CRATES / "convert/tests/transformers.jsonl", [run(name, options) for name, options in CASES.items()])
