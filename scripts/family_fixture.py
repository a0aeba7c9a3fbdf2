"""Writes transformers' outputs for a family's tiny checkpoints; crates/convert/tests/family.rs reads them.

Needs: pip install numpy torch transformers
"""

import json
import math
import re
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from seeded_weights import CRATES, Floats, save, summary, weights

Shapes: TypeAlias = dict[str, list[int]]
NORM_WEIGHT = r"(norm|Norm|ln_?[0-9fx]|pre_ln)[^.]*\.(weight|gamma)$"


@dataclass
class Case:
    name: str
    # config.json, exactly as it is written. Its first class is the one that runs.
    config: dict[str, Any]
    output: Literal["logits", "hidden", "score"] = "logits"
    # For a score, the place of the token that it belongs to.
    score_place: int = 0
    tokens: int = 150
    # From a regular expression on a tensor's name to (centre, width) of its uniform values. The last match
    # counts. By default a norm's weight is (1, 1), and a matrix is as wide as keeps its input's size.
    spread: dict[str, tuple[float, float]] = field(default_factory=dict)
    # Regular expressions for the tensors that are U8. Give them a spread too: (128, 256) is any byte.
    bytes: list[str] = field(default_factory=list)
    # Another seed gives other weights, as when a router is too near a tie.
    seed: str = ""
    # The checkpoint's tensors, where they are not those that transformers saves, or a change to those.
    tensors: Shapes | Callable[[Shapes], Shapes] | None = None
    # Further JSON files of the checkpoint.
    files: dict[str, Any] = field(default_factory=dict)
    # Replaces loading and running the class: from the checkpoint's folder and tokens to [token, output].
    run: Callable[[Path, list[int]], Floats] | None = None
    # With "llama.cpp", `tensors` lists the shapes and check_with_llama_cpp.py records the outputs.
    oracle: Literal["transformers", "llama.cpp"] = "transformers"
    # Why llama.cpp cannot give these outputs, if it cannot.
    not_in_llama_cpp: str = ""


def model_class(case: Case) -> Any:
    return getattr(transformers, case.config["architectures"][0])


def shapes_of(case: Case, folder: Path) -> Shapes:
    if isinstance(case.tensors, dict):
        return case.tensors
    model_class(case)(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder / "saved")
    saved = {
        name: list(tensor.shape) for name, tensor in load_file(folder / "saved/model.safetensors").items()
    }
    return case.tensors(saved) if case.tensors else saved


def spread_of(case: Case, name: str, shape: list[int]) -> tuple[float, float]:
    found = (0.0, 2.0 ** round(math.log2(4 / math.sqrt(shape[-1]))) if len(shape) > 1 else 1.0)
    for pattern, spread in [(NORM_WEIGHT, (1.0, 1.0)), *case.spread.items()]:
        if re.search(pattern, name):
            found = spread
    return found


def values(name: str, shape: list[int], centre: float, width: float, is_bytes: bool) -> torch.Tensor:
    unit = weights(f"{name}~", shape)
    if is_bytes:
        unit = unit + (weights(f"{name}~~", shape) + np.float32(0.5)) / np.float32(128)
    made = np.asarray(np.float32(centre) + np.float32(width) * unit)
    return torch.from_numpy(made.astype(np.uint8) if is_bytes else made)


def run_transformers(case: Case, folder: Path, tokens: list[int]) -> Floats:
    model, report = model_class(case).from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        # The grouped product needs rows of whole 16 bytes, and these sizes are uneven on purpose.
        experts_implementation="eager",
        output_loading_info=True,
    )
    if missing := [name for name in report["missing_keys"] if "pooler" not in name]:
        raise SystemExit(f"{case.name}: transformers finds no {missing}")
    inputs: dict[str, Any] = {"input_ids": torch.tensor([tokens])}
    if model.config.is_encoder_decoder and case.output == "logits":
        inputs["decoder_input_ids"] = torch.tensor([tokens[::-1]])
    with torch.no_grad():
        if case.output == "hidden":
            result = model(**inputs, output_hidden_states=True).hidden_states[-1]
        else:
            result = model(**inputs).logits
    return np.asarray(result.reshape(-1, result.shape[-1]).numpy(), dtype=np.float32)


def record(case: Case) -> dict[str, Any]:
    vocabulary = case.config.get("text_config", case.config)["vocab_size"]
    tokens = [(7 * place * place + 3 * place + place // 5 + 1) % vocabulary for place in range(case.tokens)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(case.config))
        tensors = {}
        # Tensors that differ only in their first number share an entry.
        groups: dict[str, list[int]] = {}
        for tensor, shape in shapes_of(case, folder).items():
            form = (shape, *spread_of(case, tensor, shape), any(re.search(it, tensor) for it in case.bytes))
            tensors[tensor] = values(case.seed + tensor, *form)
            number = re.search(r"(?<=\.)\d+(?=\.)", tensor)
            pattern = f"{tensor[: number.start()]}#{tensor[number.end() :]}" if number else tensor
            groups.setdefault(json.dumps([pattern, *form]), []).append(int(number[0]) if number else 0)
        expected = None
        if case.oracle == "transformers":
            save_file(tensors, folder / "model.safetensors", {"format": "pt"})
            outputs = case.run(folder, tokens) if case.run else run_transformers(case, folder, tokens)
            expected = summary(outputs)
    kept = ["name", "config", "output", "score_place", "seed", "files", "oracle", "not_in_llama_cpp"]
    listed = [[*json.loads(form), numbers] for form, numbers in groups.items()]
    return {key: getattr(case, key) for key in kept} | {
        "tokens": tokens,
        "tensors": listed,
        "expected": expected,
    }


def write(family: str, cases: Iterable[Case]) -> None:
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    save(CRATES / f"convert/tests/families/{family}.jsonl", [record(case) for case in cases])
