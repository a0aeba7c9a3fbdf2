"""llama.cpp's own block formats, through the library inside llama-cpp-python."""

import ctypes
from pathlib import Path
from typing import NamedTuple

import llama_cpp
import numpy as np
import numpy.typing as npt

TYPE_COUNT = 44  # GGML_TYPE_COUNT
LIBRARY = ctypes.CDLL(str(next((Path(llama_cpp.__file__).parent / "lib").glob("*ggml-base*"))))
LIBRARY.ggml_type_name.restype = ctypes.c_char_p
LIBRARY.ggml_blck_size.restype = ctypes.c_int64
LIBRARY.ggml_type_size.restype = ctypes.c_size_t


class Type(NamedTuple):
    id: int
    block_len: int
    block_bytes: int


TYPES = {
    LIBRARY.ggml_type_name(i).decode().upper(): Type(i, LIBRARY.ggml_blck_size(i), LIBRARY.ggml_type_size(i))
    for i in range(TYPE_COUNT)
    if LIBRARY.ggml_blck_size(i) > 0
}


def decode(name: str, rows: npt.NDArray[np.uint8]) -> npt.NDArray[np.float32]:
    kind = TYPES[name]
    values = np.empty((len(rows), rows.shape[1] // kind.block_bytes * kind.block_len), dtype=np.float32)
    function = getattr(LIBRARY, "dequantize_row_" + LIBRARY.ggml_type_name(kind.id).decode())
    function(np.ascontiguousarray(rows).ctypes, values.ctypes, ctypes.c_int64(values.size))
    return values


def encode(
    name: str, rows: npt.NDArray[np.float32], importance: npt.NDArray[np.float32] | None = None
) -> npt.NDArray[np.uint8]:
    kind = TYPES[name]
    blocks = np.empty((len(rows), rows.shape[1] // kind.block_len * kind.block_bytes), dtype=np.uint8)
    sizes = map(ctypes.c_int64, (0, *rows.shape))
    weights = None if importance is None else importance.ctypes
    LIBRARY.ggml_quantize_chunk(kind.id, np.ascontiguousarray(rows).ctypes, blocks.ctypes, *sizes, weights)
    return blocks
