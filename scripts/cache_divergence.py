"""Prints how far each cache type moves a model's predictions, in Oxherd and in llama.cpp.

Usage: cache_divergence.py OXHERD MODEL.gguf TEXT KEYS/VALUES..., with pairings such as q8_0/q4_0.
Each figure is the mean KL divergence from Oxherd's logits with an f32 cache, over the text's first tokens.
Needs: pip install numpy llama-cpp-python
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import llama_cpp as ll
import numpy as np
from check_with_llama_cpp import step
from seeded_weights import Floats

TOKENS = 1024


def ours(oxherd: str, model: str, tokens: list[int], keys: str, values: str) -> Floats:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "logits.npy"
        options = ["-m", model, "--tokens", ",".join(map(str, tokens)), "-ctk", keys, "-ctv", values]
        subprocess.run([oxherd, "logits", *options, "-o", out], check=True, capture_output=True)
        return np.asarray(np.load(out))


def theirs(path: str, tokens: list[int], keys: str, values: str) -> Floats:
    model = ll.llama_model_load_from_file(path.encode(), ll.llama_model_default_params())
    params = ll.llama_context_default_params()
    params.n_ctx, params.n_threads, params.n_threads_batch = len(tokens), 1, 1
    numbers = {"f32": 0, "f16": 1, "q4_0": 2, "q8_0": 8, "bf16": 30}
    params.type_k, params.type_v = numbers[keys], numbers[values]
    context = ll.llama_init_from_model(model, params)
    step(context, tokens, ll.llama_decode)
    shape = len(tokens), ll.llama_vocab_n_tokens(ll.llama_model_get_vocab(model))
    logits = np.ctypeslib.as_array(ll.llama_get_logits(context), shape).copy()
    ll.llama_free(context)
    ll.llama_model_free(model)
    return logits


def divergence(exact: Floats, other: Floats) -> float:
    total = 0.0
    for rows in zip(exact, other, strict=True):
        p, q = (row.astype(np.float64) - row.max() for row in rows)
        shares = np.exp(p)
        total += shares @ (p - q) / shares.sum() + np.log(np.exp(q).sum() / shares.sum())
    return total / len(exact)


def main() -> None:
    oxherd, model, text, *pairings = sys.argv[1:]
    ids = subprocess.run(
        [oxherd, "tokenize", "-m", model, "-f", text], check=True, capture_output=True
    ).stdout
    tokens = json.loads(ids)[:TOKENS]
    exact = ours(oxherd, model, tokens, "f32", "f32")
    ll.llama_backend_init()
    print("| Keys | Values | Oxherd | llama.cpp |\n| --- | --- | ---: | ---: |")
    for pairing in pairings:
        keys, values = pairing.split("/")
        both = ours(oxherd, model, tokens, keys, values), theirs(model, tokens, keys, values)
        print(
            f"| {keys} | {values} |", *(f"{divergence(exact, logits):.2g} |" for logits in both), flush=True
        )


if __name__ == "__main__":
    main()
