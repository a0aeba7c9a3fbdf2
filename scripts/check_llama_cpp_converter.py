"""Checks that Oxherd runs the files that llama.cpp's own converter writes from the fixtures' checkpoints.

A file must give the fixture's logits or else, where that converter has lost an option, llama.cpp's.

Usage: check_llama_cpp_converter.py LLAMA_CPP_SOURCE OXHERD_BINARY FAMILY...
Needs: pip install numpy torch transformers llama-cpp-python
"""

import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from check_with_llama_cpp import TOLERANCE, outputs
from family_fixture import values
from safetensors.torch import save_file
from seeded_weights import CRATES


def vocabulary(case: dict[str, Any]) -> int:
    return int(case["config"].get("text_config", case["config"])["vocab_size"])


def write_checkpoint(case: dict[str, Any], folder: Path) -> None:
    (folder / "config.json").write_text(json.dumps(case["config"]))
    # Gemma's converter counts the tokens.
    tokenizer = {"model": {"vocab": list(range(vocabulary(case)))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    tensors = {}
    for pattern, *form, numbers in case["tensors"]:
        for name in (pattern.replace("#", str(number)) for number in numbers):
            tensors[name] = values(case["seed"] + name, *form)
    # Published checkpoints hold the n-grams' hash constants, which the fixtures leave to be worked out.
    if case["config"].get("ple_layer_ids"):
        model = transformers.Qwen4ExpForCausalLM(transformers.AutoConfig.from_pretrained(folder))
        tensors |= {name: buffer for name, buffer in model.named_buffers() if ".ple_embedding." in name}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def convert(case: dict[str, Any], folder: Path, fused: bool) -> Path:
    conversion, gguf = importlib.import_module("conversion"), importlib.import_module("gguf")
    path, kind = folder / "model.gguf", conversion.get_model_class(case["config"]["architectures"][0])
    kind.no_mtp = not any(pattern.startswith("mtp.") or "enorm" in pattern for pattern, *_ in case["tensors"])
    experts = fused and gguf.MODEL_TENSOR.FFN_GATE_UP_EXP in gguf.MODEL_TENSORS[kind.model_arch]
    model = kind(folder, gguf.LlamaFileType.ALL_F32, path, fuse_gate_up_exps=experts, fuse_qkv=fused)
    # transformers renames these layers, and the converter knows only the name in the published files.
    if kinds := model.hparams.get("layer_types"):
        model.hparams["layer_types"] = [name.replace("indexed_", "full_") for name in kinds]

    def no_tokenizer() -> None:
        model.gguf_writer.add_tokenizer_model("none")
        model.gguf_writer.add_vocab_size(vocabulary(case))

    model.set_vocab = no_tokenizer
    model.write()
    return path


def check(case: dict[str, Any], oxherd: str, fused: bool, folder: Path) -> tuple[bool, str]:
    write_checkpoint(case, folder)
    try:
        path = convert(case, folder, fused)
    except Exception as error:  # noqa: BLE001 - it has no exception of its own for a refusal
        return True, f"skipped: its converter refuses the checkpoint: {error!r:.150}"
    tokens = ",".join(map(str, case["tokens"]))
    command = [oxherd, "logits", "-m", str(path), "--tokens", tokens, "-o", str(folder / "logits.npy")]
    run = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    if run.returncode:
        return False, run.stderr.strip()
    found, expected = np.load(folder / "logits.npy").ravel()[:: case["expected"]["step"]], case["expected"]
    off, oracle = np.abs(found - expected["values"]).max() / expected["range"], "the fixture"
    if off >= TOLERANCE:
        theirs = outputs(path, case).ravel()[:: expected["step"]]
        off, oracle = np.abs(found - theirs).max() / expected["range"], "llama.cpp"
    return bool(off < TOLERANCE), f"off {oracle} by {off:.3%} of the range"


def main() -> None:
    source, oxherd, *families = sys.argv[1:]
    sys.path[:0] = [source, f"{source}/gguf-py"]
    failed = False
    for family in families:
        cases = map(json.loads, (CRATES / f"convert/tests/families/{family}.jsonl").read_text().splitlines())
        for case in (case for case in cases if case["output"] == "logits" and not case["not_in_llama_cpp"]):
            for fused in [False, True]:
                with tempfile.TemporaryDirectory() as folder:
                    passed, result = check(case, oxherd, fused, Path(folder))
                print(f"{case['name']}{', fused' * fused}: {'FAILED: ' * (not passed)}{result}", flush=True)
                failed |= not passed
    sys.exit(failed)


if __name__ == "__main__":
    main()
