"""Writes transformers' outputs for the dense family."""

from typing import Any

from family_fixture import Case, write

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


CASES = [Case("llama", config("LlamaForCausalLM", "llama", **SIZES))]

if __name__ == "__main__":
    write("dense", CASES)
