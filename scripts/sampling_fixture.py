#!/usr/bin/env python3
"""Record the tokens and probabilities that llama.cpp's samplers keep on fixed logits.

Usage: sampling_fixture.py OLD_LIBLLAMA > crates/sampling/tests/llama_cpp.jsonl
       (needs: gguf, llama-cpp-python)

llama.cpp has dropped tail-free sampling. OLD_LIBLLAMA is a shared library with `llama_sample_tail_free` from
August 2024, as llama-cpp-python 0.2.90 has it.
"""

import ctypes
import json
import sys
from typing import Any

import llama_cpp as ll
from sampling_vocabulary import END, SIZE, load, spell

Settings = dict[str, Any]

# Every sampler is off unless a case turns it on.
OFF: Settings = {
    "samplers": "edskfypmxt",
    "min_keep": 0,
    "temperature": 1.0,
    "dynatemp_range": 0.0,
    "dynatemp_exponent": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "typical_p": 1.0,
    "tfs_z": 1.0,
    "top_n_sigma": -1.0,
    "xtc_probability": 0.0,
    "xtc_threshold": 0.1,
    "repeat_last_n": 64,
    "repeat_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "dry_multiplier": 0.0,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_penalty_last_n": 64,
    "dry_sequence_breakers": ["\n", ":", '"', "*"],
    "adaptive_target": -1.0,
    "adaptive_decay": 0.9,
    "mirostat": 0,
    "mirostat_tau": 5.0,
    "mirostat_eta": 0.1,
    "logit_bias": [],
    "ignore_eos": False,
    "prompt": [],
    "steps": 1,
}
USUAL: Settings = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
PENALTIES: Settings = {"repeat_penalty": 1.3, "frequency_penalty": 0.2, "presence_penalty": 0.4}
# The likeliest tokens, in order.
A, B, C, D = 1213, 350, 4490, 3627
RECENT = [A, B, A, 7, C, A, D, B, 9]


def dry(text: str, **settings: Any) -> Settings:
    return {"dry_multiplier": 0.8, "prompt": spell(text), **settings}


CASES: list[Settings] = [
    USUAL,
    {"top_k": 5},
    {"top_k": 9000},
    {"temperature": 0.3, "top_k": 100, "top_p": 0.5},
    {"temperature": 1.5, "top_p": 0.9},
    {"temperature": 0.7, "top_p": 0.9, "min_p": 0.1},
    {"temperature": 2.0, "min_p": 0.02},
    {"top_p": 0.0},
    {"top_p": 0.01, "min_keep": 7},
    {"min_p": 0.9, "min_keep": 7},
    {"top_k": 20, "top_p": 0.3, "min_p": 0.9, "min_keep": 4},
    {**USUAL, "temperature": 1.7, "samplers": "tmpk"},
    {"typical_p": 0.2},
    {"typical_p": 0.6, "top_k": 40},
    {"typical_p": 0.01, "top_k": 40, "min_keep": 6},
    {"typical_p": 0.5, "top_k": 40, "temperature": 0.0},
    {"tfs_z": 0.9, "min_keep": 1},
    {"tfs_z": 0.97, "top_k": 40, "min_keep": 1},
    {"tfs_z": 0.1, "top_k": 40, "min_keep": 5},
    {"tfs_z": 0.5, "top_k": 6, "min_keep": 5},
    {"top_n_sigma": 3.0},
    {"top_n_sigma": 1.0, "top_k": 50, "samplers": "kst"},
    {"top_n_sigma": 4.0, "logit_bias": [[A, None], [5, None]]},
    {"dynatemp_range": 0.5},
    {**USUAL, "dynatemp_range": 1.0, "dynatemp_exponent": 2.0},
    {"dynatemp_range": 0.5, "top_n_sigma": 3.0, "top_k": 40},
    {**USUAL, "xtc_probability": 1.0, "xtc_threshold": 0.05},
    {"xtc_probability": 1.0, "xtc_threshold": 0.005},
    {"xtc_probability": 1.0, "xtc_threshold": 0.02, "top_k": 5, "min_keep": 4},
    {**USUAL, **PENALTIES, "prompt": RECENT, "repeat_last_n": 6, "steps": 9},
    {**PENALTIES, "prompt": RECENT},
    {**USUAL, **PENALTIES, "prompt": RECENT, "samplers": "ktep"},
    {"repeat_penalty": 0.5, "presence_penalty": -2.0, "prompt": RECENT, "top_k": 8},
    {**USUAL, "logit_bias": [[A, None], [7, 9.5], [B, -0.5], [B, -0.25]]},
    {**USUAL, "logit_bias": [[END, 30.0]], "ignore_eos": True},
    dry("abcdx abcy bcz abc"),
    dry("aaaaaaaaab aaaaaa", dry_base=1.1, dry_allowed_length=1),
    dry("ab:cdex ab:cde"),
    dry("abc\nabcd abc"),
    dry("abcdx abcy bcz abc", dry_penalty_last_n=11),
    dry("ab--cdex ab--cde", dry_sequence_breakers=["--"]),
    dry("ab-cdex ab-cde", dry_sequence_breakers=["--"]),
    {"dry_multiplier": 1.0, "top_k": 2, "samplers": "kd", "dry_sequence_breakers": [], "steps": 12},
    {"mirostat": 1, "temperature": 0.8, "steps": 6},
    {"mirostat": 1, "mirostat_tau": 2.0, "mirostat_eta": 0.5, "temperature": 0.3, "steps": 6},
    {"mirostat": 2, "temperature": 0.8, "steps": 6},
    {"mirostat": 2, "mirostat_tau": 2.0, "mirostat_eta": 0.5, "temperature": 0.3, "steps": 6},
    {"samplers": "ma", "min_p": 0.05, "adaptive_target": 0.3, "adaptive_decay": 0.5, "steps": 6},
    {"samplers": "ki", "top_k": 8},
    {"samplers": "ki", "top_k": 8, "logit_bias": [[END, 14.0]]},
    {"samplers": "ki", "top_k": 40, "logit_bias": [[token, 4.0] for token in (100, 273, 274, 562, 563)]},
    {"samplers": "ki", "top_k": 5, "logit_bias": [[token, 20.0] for token in (100, 273, 108, 103)]},
]


def logit(token: int, spread: int) -> float:
    """Distinct, exact in f32 and shaped like a model's: a few high and a long tail."""
    rank = (token * 7919 + 13) % SIZE
    return (20_000_000 // (rank + 20) - 64 * rank) * spread / 2**18


def chain(s: Settings, vocabulary: Any) -> list[Any]:
    """The samplers in the order of llama.cpp's own programs. None stands for tail-free."""
    biases = s["logit_bias"] + [[END, None]] * s["ignore_eos"]
    entries = [(token, float("-inf") if bias is None else bias) for token, bias in biases]
    bias = ll.llama_sampler_init_logit_bias(
        SIZE, len(entries), (ll.llama_logit_bias * len(entries))(*entries)
    )
    if s["mirostat"]:
        steering = (0, s["mirostat_tau"], s["mirostat_eta"])
        first = ll.llama_sampler_init_mirostat(SIZE, *steering, 100)
        last = first if s["mirostat"] == 1 else ll.llama_sampler_init_mirostat_v2(*steering)
        return [bias, ll.llama_sampler_init_temp(s["temperature"]), last]

    def values(names: str) -> list[Any]:
        return [s[name] for name in names.split()]

    texts = [text.encode() for text in s["dry_sequence_breakers"]]
    breakers = ((ctypes.c_char_p * len(texts))(*texts), len(texts))
    samplers = {
        "e": ll.llama_sampler_init_penalties(
            SIZE, *values("repeat_last_n repeat_penalty frequency_penalty presence_penalty")
        ),
        "d": ll.llama_sampler_init_dry(
            vocabulary, *values("dry_multiplier dry_base dry_allowed_length dry_penalty_last_n"), *breakers
        ),
        "s": ll.llama_sampler_init_top_n_sigma(s["top_n_sigma"]),
        "k": ll.llama_sampler_init_top_k(s["top_k"]),
        "f": None,
        "y": ll.llama_sampler_init_typical(*values("typical_p min_keep")),
        "p": ll.llama_sampler_init_top_p(*values("top_p min_keep")),
        "m": ll.llama_sampler_init_min_p(*values("min_p min_keep")),
        "x": ll.llama_sampler_init_xtc(*values("xtc_probability xtc_threshold min_keep"), 0),
        "t": ll.llama_sampler_init_temp_ext(*values("temperature dynatemp_range dynatemp_exponent")),
        "i": ll.llama_sampler_init_infill(vocabulary),
        "a": ll.llama_sampler_init_adaptive_p(*values("adaptive_target adaptive_decay"), 0),
    }
    draw = [] if "a" in s["samplers"] else [ll.llama_sampler_init_dist(0)]
    return [bias, *(samplers[letter] for letter in s["samplers"]), *draw]


def run(s: Settings, spread: int, vocabulary: Any, old: ctypes.CDLL) -> list[dict[str, Any]]:
    samplers = chain(s, vocabulary)

    def accept(token: int) -> None:
        for sampler in filter(None, samplers):
            ll.llama_sampler_accept(sampler, token)

    for token in s["prompt"]:
        accept(token)
    steps = []
    for _ in range(s["steps"]):
        data = (ll.llama_token_data * SIZE)(*((i, logit(i, spread), 0.0) for i in range(SIZE)))
        array = ll.llama_token_data_array(data, SIZE, -1, False)
        for sampler in samplers:
            if sampler:
                ll.llama_sampler_apply(sampler, ctypes.byref(array))
            elif s["tfs_z"] < 1:
                # The old array has its `sorted` flag where the new one has `selected`.
                array.selected = 0
                arguments = (ctypes.c_float(s["tfs_z"]), ctypes.c_size_t(s["min_keep"]))
                old.llama_sample_tail_free(None, ctypes.byref(array), *arguments)
                array.sorted = True
        kept = {token.id: token.p for token in array.data[: array.size] if token.p > 0}
        ranked = sorted(kept, key=lambda token: -kept[token])
        shown = sorted({*ranked[:2], ranked[-1], *(kept.keys() & s["prompt"])})
        drawn = array.data[array.selected].id
        accept(drawn)
        shares = [(token, float(f"{kept[token]:.7g}")) for token in shown]
        steps.append({"count": len(kept), "id_sum": sum(kept), "shares": shares, "drawn": drawn})
    return steps


def main() -> None:
    vocabulary, old = load(), ctypes.CDLL(sys.argv[1])
    for case in CASES:
        for spread in (1, 4):
            steps = run(OFF | case, spread, vocabulary, old)
            print(json.dumps({"settings": case, "spread": spread, "steps": steps}, separators=(",", ":")))


if __name__ == "__main__":
    main()
