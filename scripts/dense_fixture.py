"""Writes transformers' outputs for the dense family."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from family_fixture import Case, Shapes, write
from seeded_weights import Floats
from transformers import AutoModelForSequenceClassification, BitNetForCausalLM
from transformers.integrations.bitnet import WeightQuant

SIZES: dict[str, Any] = {
    "vocab_size": 53,
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rope_theta": 2000.0,
}


def config(name: str, model_type: str, **options: Any) -> dict[str, Any]:
    return {"architectures": [name], "model_type": model_type} | options


def without(prefix: str, shapes: Shapes) -> Shapes:
    return {name.removeprefix(prefix): shape for name, shape in shapes.items()}


def probabilities(folder: Path, tokens: list[int]) -> Floats:
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    return np.asarray(model(torch.tensor([tokens])).logits.softmax(-1).detach(), dtype=np.float32)


def ternary(folder: Path, tokens: list[int]) -> Floats:
    """With transformers' rounding of the weights. It would round activations too, which GGUF engines leave."""
    options = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(options | {"quantization_config": None}))
    model = BitNetForCausalLM.from_pretrained(folder)
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        for name, weight in model.named_parameters():
            if name.endswith("_proj.weight"):
                weight.copy_(WeightQuant.apply(weight))
        return np.asarray(model(torch.tensor([tokens])).logits[0], dtype=np.float32)


NO_IDS: dict[str, Any] = {"bos_token_id": None, "eos_token_id": None}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
QWEN3 = SIZES | {"head_dim": 12}
BITNET = config("BitNetForCausalLM", "bitnet", **SIZES, **NO_IDS, tie_word_embeddings=True)
ONLINE = {"quant_method": "bitnet", "linear_class": "autobitlinear", "quantization_mode": "online"}
POOLING = {
    "modules.json": [
        {"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    ],
    "1_Pooling/config.json": {"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True},
}
GPT2 = {"vocab_size": 53, "n_embd": 48, "n_inner": 70, "n_layer": 2, "n_head": 6, "n_positions": 160}
CASES = [
    Case("llama", config("LlamaForCausalLM", "llama", **SIZES)),
    Case(
        "mixtral",
        config("MixtralForCausalLM", "mixtral", **SIZES, num_local_experts=5, num_experts_per_tok=2),
    ),
    Case("qwen2", config("Qwen2ForCausalLM", "qwen2", **SIZES, rope_scaling=YARN)),
    Case("qwen3", config("Qwen3ForCausalLM", "qwen3", **QWEN3, tie_word_embeddings=True)),
    Case(
        "qwen3-embedding",
        config("Qwen3Model", "qwen3", **QWEN3),
        output="hidden",
        tensors=lambda shapes: without("model.", shapes),
        files=POOLING,
    ),
    Case(
        "qwen3-reranker",
        config("Qwen3ForSequenceClassification", "qwen3", **QWEN3, id2label={"0": "yes", "1": "no"}),
        output="score",
        score_place=-1,
        run=probabilities,
    ),
    Case(
        "gpt2",
        config("GPT2LMHeadModel", "gpt2", **GPT2, **NO_IDS),
        tensors=lambda shapes: without("transformer.", shapes) | {"h.0.attn.bias": [1, 1, 4, 4]},
    ),
    Case("bloom", config("BloomForCausalLM", "bloom", vocab_size=53, hidden_size=48, n_layer=2, n_head=6)),
    Case("bitnet", BITNET | {"hidden_act": "silu", "quantization_config": ONLINE}, run=ternary),
    Case("bitnet-relu2", BITNET, not_in_llama_cpp="its bitnet always uses SiLU"),
]

if __name__ == "__main__":
    write("dense", CASES)
