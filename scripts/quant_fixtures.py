"""Regenerates crates/quant/tests/data from the `gguf` package and llama.cpp's library.

pip install gguf llama-cpp-python && python scripts/quant_fixtures.py

types.txt     a line for each type: id, name, values in a block, bytes in a block
grids.i8      the entries of the IQ types' grids, one grid after another
TYPE.decoded  blocks, then the f32 values that they decode to
TYPE.encoded  the blocks that values.f32 encodes to
weights.f32   rows of 512 like a model's, then a row of their columns' importance
errors.txt    a line for each searched type: llama.cpp's squared error on those, plain and weighted
"""

from pathlib import Path

import ggml
import gguf
import numpy as np
import numpy.typing as npt

OUT = Path(__file__).resolve().parent.parent / "crates/quant/tests/data"

# Where each quantized type keeps its f16 scales.
SCALES = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "Q1_0": [0],
    "Q2_0": [0],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "TQ1_0": [52],
    "TQ2_0": [64],
    "IQ1_S": [0],
    "IQ1_M": [],  # Spread over four bytes.
    "IQ2_XXS": [0],
    "IQ2_XS": [0],
    "IQ2_S": [0],
    "IQ3_XXS": [0],
    "IQ3_S": [0],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
}
GRIDS = ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]


def to_f32(name: str, blocks: npt.NDArray[np.uint8]) -> npt.NDArray[np.float32]:
    if name in ["Q1_0", "Q2_0", "F8_E4M3"]:  # The package has no decoder for these.
        return ggml.decode(name, blocks)
    return np.asarray(gguf.dequantize(blocks, gguf.GGMLQuantizationType[name]), dtype=np.float32)


def grid(name: str) -> bytes:
    decoder = getattr(gguf.quants, name)
    decoder.init_grid()
    return bytes(decoder.grid.astype(np.int8).tobytes())


def blocks_to_decode(name: str, rng: np.random.Generator) -> npt.NDArray[np.uint8]:
    size = ggml.TYPES[name].block_bytes
    if name == "F8_E4M3":
        return np.arange(256, dtype=np.uint8).reshape(-1, 1)
    if name == "NVFP4":
        # Every scale.
        nibbles = rng.integers(0, 256, (64, size - 4), dtype=np.uint8)
        return np.column_stack([np.arange(256, dtype=np.uint8).reshape(-1, 4), nibbles])
    if name == "MXFP4":
        # Ordinary exponents, the subnormal ones, and the largest whose codes stay finite.
        exponents = [127, 120, 0, 1, 2, 252]
        nibbles = rng.integers(0, 256, (len(exponents), size - 1), dtype=np.uint8)
        return np.column_stack([np.array(exponents, dtype=np.uint8), nibbles])
    if name not in SCALES:
        # More values than the decoder stages at once; zero, the least subnormal, a NaN.
        plain = rng.integers(0, 256, (1030, size), dtype=np.uint8)
        plain[:2], plain[1, 0], plain[2] = 0, 1, 255
        return plain
    # Random codes under ordinary, least and negative-zero scales; then extreme codes under the largest.
    scales = [0.0123, -3.7, 6e-8, -0.0, 65504, -65504, 65504, -65504]
    blocks = rng.integers(0, 256, (len(scales), size), dtype=np.uint8)
    blocks[4:] = np.array([[0x00], [0xFF], [0x80], [0x7F]], dtype=np.uint8)
    for at, factor in zip(SCALES[name], [1.0, -0.73], strict=False):
        blocks[:, at : at + 2] = (np.array(scales) * factor).astype("<f2").reshape(-1, 1).view(np.uint8)
    if name == "IQ1_M":
        bits = np.array(scales, dtype="<f2").view("<u2")
        for i in range(4):
            blocks[:, 49 + 2 * i] = blocks[:, 49 + 2 * i] & 15 | (bits >> 4 * i & 15) << 4
    return blocks


def values_to_encode(rng: np.random.Generator) -> npt.NDArray[np.float32]:
    values = (rng.standard_normal((34, 32)) * np.logspace(-9, 4, 34)[:, None]).astype(np.float32)
    halves = np.arange(-15.5, 16, dtype=np.float32)
    values[0], values[1] = 0.0, -0.0
    # Under a Q8_0 scale of 1: exact ties, and their neighbours on each side.
    values[2], values[3], values[4] = halves, np.nextafter(halves, 0), np.nextafter(halves, 2 * halves)
    values[2:5, 0] = 127
    # Ties for F16 and BF16, and the largest value that F16 can round.
    values[5] = 1 + np.arange(32) / 2048
    values[6] = 1 + np.arange(32) / 256
    values[7, :2] = 65519.996, -65504
    return values


def errors(rows: npt.NDArray[np.float32], importance: npt.NDArray[np.float32]) -> str:
    lines = []
    for name in sorted({*SCALES, "MXFP4", "NVFP4"} - {"Q8_0"}):
        # Three types cannot be made without weights.
        even = np.ones_like(importance) if name in ["IQ1_S", "IQ2_XXS", "IQ2_XS"] else None
        plain, weighted = (to_f32(name, ggml.encode(name, rows, w)) - rows for w in [even, importance])
        lines.append(f"{name} {np.sum(plain**2):.5e} {np.sum(importance * weighted**2):.5e}\n")
    return "".join(lines)


def main() -> None:
    rng = np.random.default_rng(1)
    OUT.mkdir(parents=True, exist_ok=True)
    table = [f"{t.id} {name} {t.block_len} {t.block_bytes}\n" for name, t in ggml.TYPES.items()]
    (OUT / "types.txt").write_text("".join(table))
    (OUT / "grids.i8").write_bytes(b"".join(map(grid, GRIDS)))
    values = values_to_encode(rng)
    (OUT / "values.f32").write_bytes(values.tobytes())
    for name in ["F32", "F16", "BF16", *SCALES, "MXFP4", "NVFP4", "F8_E4M3"]:
        blocks = blocks_to_decode(name, rng)
        decoded = to_f32(name, blocks)
        (OUT / f"{name}.decoded").write_bytes(blocks.tobytes() + decoded.astype("<f4").tobytes())
    for name in ["F32", "F16", "BF16", "Q8_0"]:
        encoded = gguf.quantize(values, gguf.GGMLQuantizationType[name])
        (OUT / f"{name}.encoded").write_bytes(encoded.tobytes())
    (OUT / "F8_E4M3.encoded").write_bytes(ggml.encode("F8_E4M3", values.clip(-448, 448)).tobytes())
    rows = (0.03 * rng.standard_t(8, (16, 512))).astype(np.float32)
    importance = rng.lognormal(0, 1, 512).astype(np.float32)
    (OUT / "weights.f32").write_bytes(rows.tobytes() + importance.tobytes())
    (OUT / "errors.txt").write_text(errors(rows, importance))


if __name__ == "__main__":
    main()
