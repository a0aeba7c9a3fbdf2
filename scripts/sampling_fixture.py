#!/usr/bin/env python3
"""Record the tokens and probabilities that llama.cpp's samplers keep on fixed logits.

Usage: sampling_fixture.py > crates/sampling/tests/llama_cpp.jsonl      (needs: llama-cpp-python)
"""

import ctypes
import json

import llama_cpp

# temperature, top-k, top-p, min-p
SETTINGS = [
    (0.8, 40, 0.95, 0.05),
    (1.0, 5, 1.0, 0.0),
    (0.3, 100, 0.5, 0.0),
    (1.5, 0, 0.9, 0.0),
    (0.7, 0, 0.9, 0.1),
    (2.0, 0, 1.0, 0.02),
    (1.0, 0, 0.0, 0.0),
    (1.0, 9000, 1.0, 0.0),
]


def logit(token: int, spread: int) -> float:
    """Distinct, exact in f32 and shaped like a model's: a few high and a long tail."""
    rank = (token * 7919 + 13) % 5003
    return (20_000_000 // (rank + 20) - 64 * rank) * spread / 2**18


def kept(spread: int, temperature: float, top_k: int, top_p: float, min_p: float) -> list[tuple[int, float]]:
    data = (llama_cpp.llama_token_data * 5003)(*((i, logit(i, spread), 0.0) for i in range(5003)))
    array = llama_cpp.llama_token_data_array(data, len(data), -1, False)
    for sampler in (
        llama_cpp.llama_sampler_init_top_k(top_k),
        llama_cpp.llama_sampler_init_top_p(top_p, 0),
        llama_cpp.llama_sampler_init_min_p(min_p, 0),
        llama_cpp.llama_sampler_init_temp(temperature),
        llama_cpp.llama_sampler_init_dist(0),
    ):
        llama_cpp.llama_sampler_apply(sampler, ctypes.byref(array))
        llama_cpp.llama_sampler_free(sampler)
    return sorted(((array.data[i].id, array.data[i].p) for i in range(array.size)), key=lambda t: -t[1])


def main() -> None:
    for spread in (1, 4):
        for settings in SETTINGS:
            tokens = kept(spread, *settings)
            case = {
                "spread": spread,
                "settings": settings,
                "count": len(tokens),
                "id_sum": sum(token for token, _ in tokens),
                "ends": [(token, float(f"{p:.7g}")) for token, p in tokens[:3] + tokens[-2:]],
            }
            print(json.dumps(case))


if __name__ == "__main__":
    main()
