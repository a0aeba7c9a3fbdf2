"""Writes the type that llama.cpp gives each tensor of some models, under each mix, to crates/convert/tests.

Usage: mixes_fixture.py OXHERD, with the path of the binary that makes the models. Each result is a hash of the
types' ids, in the order of the tensors' names.
Needs: pip install numpy llama-cpp-python
"""

import ctypes
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llama_cpp as ll
from seeded_weights import CRATES, save

MIXES = """Q1_0 Q2_0 Q4_0 Q4_1 MXFP4_MOE Q5_0 Q5_1 IQ2_XXS IQ2_XS IQ2_S IQ2_M IQ1_S IQ1_M TQ1_0 TQ2_0 Q2_K Q2_K_S
IQ3_XXS IQ3_S IQ3_M IQ3_XS Q3_K_S Q3_K_M Q3_K_L IQ4_NL IQ4_XS Q4_K_S Q4_K_M Q5_K_S Q5_K_M Q6_K Q8_0 F16 BF16"""
# The mixes that change with an importance matrix.
WEIGHTED = "Q4_0 Q5_0 IQ3_XXS IQ4_NL IQ4_XS"
# A mix from each kind of rule, for the architectures that need not try them all.
FEW = "Q4_K_M Q3_K_M IQ3_XS IQ2_M MXFP4_MOE"
PATTERN = r"blk\.[03]\.(attn_v|ffn_down)=q8_0"
SMALL: dict[str, Any] = {"vocab_size": 64, "hidden_size": 256, "intermediate_size": 256}
LINEAR = {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
# The configurations that are timed, with their layers and their kinds of tensor but far smaller.
SHRUNK: dict[str, dict[str, Any]] = {
    "deepseek2": {"num_hidden_layers": 17, "n_routed_experts": 6, "moe_intermediate_size": 256}
    | {"num_attention_heads": 4, "num_key_value_heads": 4, "kv_lora_rank": 256},
    "gemma4": {"vocab_size_per_layer_input": 64, "num_attention_heads": 4},
    "mamba2": {"num_heads": 8, "num_hidden_layers": 9},
    "qwen35": LINEAR | {"num_attention_heads": 2, "num_key_value_heads": 1},
    "qwen3moe": {
        "num_hidden_layers": 9,
        "num_experts": 9,
        "moe_intermediate_size": 256,
        "num_attention_heads": 8,
    },
    "rwkv6": {"attention_hidden_size": 256, "num_hidden_layers": 9},
}
LOG: list[str] = []
Run = tuple[str, bool, str]


def runs(mixes: str, weighted: str = "") -> list[Run]:
    return [(mix, False, "") for mix in mixes.split()] + [(mix, True, "") for mix in weighted.split()]


def llama(layers: int, **options: Any) -> dict[str, Any]:
    return SMALL | {"model_type": "llama", "num_hidden_layers": layers, "num_attention_heads": 8} | options


def models() -> Iterator[tuple[str, dict[str, Any], str, list[Run]]]:
    """Each model's name, configuration and own type, and the runs on it."""
    every, grouped = runs(MIXES, WEIGHTED), {"num_key_value_heads": 2}
    yield "plain", llama(17), "Q1_0", [*every, ("Q4_K_M", False, PATTERN)]
    yield "grouped and tied", llama(8, tie_word_embeddings=True, **grouped), "Q1_0", every
    yield "eighty layers", llama(80, **grouped), "Q1_0", every
    for experts in [4, 8]:
        options = {"model_type": "mixtral", "num_local_experts": experts, "num_experts_per_tok": 2}
        yield f"{experts} experts", llama(16, **options), "Q1_0", every
    # llama.cpp has no type to fall back on from Q1_0.
    uneven = llama(8, hidden_size=96, intermediate_size=70, num_attention_heads=4)
    yield "uneven", uneven, "F32", [run for run in every if run[0] not in ["Q1_0", "F16", "BF16"]]
    for name, changes in SHRUNK.items():
        config = json.loads((CRATES.parent / f"benches/configs/{name}.json").read_text())
        yield name, config | SMALL | changes, "Q1_0", runs(FEW, "IQ4_XS")
    # One case of every other class shows which tensors are never rounded.
    seen = set()
    for path in sorted(CRATES.glob("convert/tests/families/*.jsonl")):
        for case in map(json.loads, path.read_text().splitlines()):
            kind = (case["config"]["architectures"][0], "moe" in case["name"])
            if kind not in seen and not case["not_in_llama_cpp"]:
                seen.add(kind)
                yield case["name"], case["config"], "F32", runs("Q4_K_M")


def type_ids() -> dict[str, int]:
    name = ll.llama_cpp._lib.ggml_type_name
    name.restype = ctypes.c_char_p
    return {(name(number) or b"").decode(): number for number in range(ll.GGML_TYPE_COUNT)}


def choices(model: Path, run: Run) -> int:
    (mix, weighted, pattern), ids = run, type_ids()
    params = ll.llama_model_quantize_default_params()
    params.ftype, params.dry_run, params.allow_requantize = (
        getattr(ll, f"LLAMA_FTYPE_MOSTLY_{mix}"),
        True,
        True,
    )
    # A dry run asks only whether there is a matrix. Each list ends with an empty entry.
    matrix = (ll.llama_model_imatrix_data * 2)((b"any", (ctypes.c_float * 1)(1), 1))
    regex, _, name = pattern.partition("=")
    overrides = (ll.llama_model_tensor_override * 2)((regex.encode(), ids.get(name, 0)))
    params.imatrix, params.tt_overrides = matrix if weighted else None, overrides if pattern else None
    LOG.clear()
    if ll.llama_model_quantize(str(model).encode(), b"", ctypes.byref(params)):
        raise SystemExit(f"llama.cpp refuses {run}: {''.join(LOG[-3:])}")
    lines = re.findall(r"\[ *\d+/ *\d+\] (\S+) .*type = +(\w+), size[^(\n]*(?:\((\w+)\))?", "".join(LOG))
    result = 0
    for tensor, before, after in sorted(lines):
        # llama.cpp rounds this one convolution, and Oxherd rounds none.
        result = (result * 47 + ids[before if "ple_conv1d" in tensor else after or before]) % 2**32
    return result


def main() -> None:
    listener = ll.llama_log_callback(lambda _level, text, _data: LOG.append(text.decode(errors="replace")))
    ll.llama_log_set(listener, None)
    cases = []
    with tempfile.TemporaryDirectory() as folder:
        path, model = Path(folder, "config.json"), Path(folder, "model.gguf")
        for name, config, source, wanted in models():
            path.write_text(json.dumps(config))
            subprocess.run([sys.argv[1], "random", path, model, source, "--pure"], check=True)
            results = [[*run, choices(model, run)] for run in wanted]
            cases.append({"name": name, "config": config, "source": source, "runs": results})
    save(CRATES / "convert/tests/mixes.jsonl", cases)


if __name__ == "__main__":
    main()
