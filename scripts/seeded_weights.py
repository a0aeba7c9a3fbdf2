"""What the model fixtures share with their Rust side, crates/models/src/tests/oracle.rs."""

import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
CRATES = Path(__file__).resolve().parent.parent / "crates"
VOCABULARY = 53
TOKENS = [(7 * place * place + 3 * place + 1) % VOCABULARY for place in range(40)]


def weights(name: str, shape: Sequence[int]) -> Floats:
    """Values that depend on the name and the index alone, and that F16 and BF16 hold exactly."""
    seed = 0
    for byte in name.encode():
        seed = (seed * 31 + byte) % 2**32
    mixed = np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(seed * 0x9E3779B1 % 2**32)
    for _ in range(3):
        mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x2C1B3C6D)
    code = (mixed >> 25).astype(np.float32).reshape(shape)
    if name.endswith("norm.weight"):
        return (0.5 + code / 128).astype(np.float32)
    if name == "rope_freqs.weight":
        return (1 + code / 32).astype(np.float32)
    return ((code - 64) / 128).astype(np.float32)


def sample(logits: Floats) -> list[float]:
    """A few of the [token, vocabulary] logits."""
    return [round(float(value), 4) for value in logits[9::10, ::13].ravel()]


def save(path: Path, cases: Iterable[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases))


def summary(outputs: Floats) -> dict[str, Any]:
    """The range of [token, output] values, and about a hundred of them, spread over rows and columns."""
    flat = outputs.ravel()
    if not np.isfinite(flat).all():
        raise SystemExit("the oracle's outputs are not finite")
    step = max(1, flat.size // 100)
    while math.gcd(step, outputs.shape[-1]) > 1:
        step += 1
    # A lone score has no range, so zero counts as an output.
    spread = max(flat.max(), 0) - min(flat.min(), 0)
    return {
        "range": float(f"{spread:.4g}"),
        "step": step,
        "values": [float(f"{it:.5g}") for it in flat[::step]],
    }
