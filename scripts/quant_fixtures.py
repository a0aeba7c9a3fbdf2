"""Regenerates crates/quant/tests/data from the `gguf` package and llama.cpp's own type table.

pip install gguf llama-cpp-python && python scripts/quant_fixtures.py

types.txt     a line for each type: id, name, values in a block, bytes in a block
TYPE.decoded  blocks, then the f32 values that they decode to
TYPE.encoded  the blocks that values.f32 encodes to
"""

import ctypes
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import numpy.typing as npt

OUT = Path(__file__).resolve().parent.parent / "crates/quant/tests/data"
TYPE_COUNT = 44  # GGML_TYPE_COUNT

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
}


def type_table() -> str:
    ggml = ctypes.CDLL(str(next((Path(llama_cpp.__file__).parent / "lib").glob("*ggml-base*"))))
    ggml.ggml_type_name.restype = ctypes.c_char_p
    ggml.ggml_blck_size.restype = ctypes.c_int64
    ggml.ggml_type_size.restype = ctypes.c_size_t
    return "".join(
        f"{i} {ggml.ggml_type_name(i).decode()} {ggml.ggml_blck_size(i)} {ggml.ggml_type_size(i)}\n"
        for i in range(TYPE_COUNT)
        if ggml.ggml_blck_size(i) > 0
    )


def blocks_to_decode(name: str, rng: np.random.Generator) -> npt.NDArray[np.uint8]:
    size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]][1]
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


def main() -> None:
    rng = np.random.default_rng(1)
    OUT.mkdir(parents=True, exist_ok=True)
    (OUT / "types.txt").write_text(type_table())
    values = values_to_encode(rng)
    (OUT / "values.f32").write_bytes(values.tobytes())
    for name in ["F32", "F16", "BF16", *SCALES, "MXFP4"]:
        blocks = blocks_to_decode(name, rng)
        decoded = gguf.dequantize(blocks, gguf.GGMLQuantizationType[name])
        (OUT / f"{name}.decoded").write_bytes(blocks.tobytes() + decoded.astype("<f4").tobytes())
    for name in ["F32", "F16", "BF16", "Q8_0"]:
        encoded = gguf.quantize(values, gguf.GGMLQuantizationType[name])
        (OUT / f"{name}.encoded").write_bytes(encoded.tobytes())


if __name__ == "__main__":
    main()
