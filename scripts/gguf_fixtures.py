"""Regenerates crates/gguf/tests/data with the `gguf` package's writer.

pip install gguf && python scripts/gguf_fixtures.py

The tests read these files, and require that our writer gives sample.gguf byte for byte. This script
reads that file back with the package, which therefore reads what we write.
"""

from pathlib import Path

import gguf
import numpy as np

OUT = Path(__file__).resolve().parent.parent / "crates/gguf/tests/data"

# Name, type and shape in bytes, slowest dimension first. Tensor i holds the bytes i, i + 1, ...
TENSORS = [
    ("norm", "F32", (12,)),
    ("embed", "Q8_0", (3, 68)),
    ("experts", "Q4_K", (2, 1, 144)),
    ("kernel", "F16", (1, 2, 3, 2)),
]


def tensor_bytes(index: int, shape: tuple[int, ...]) -> bytes:
    return bytes((index + i) % 256 for i in range(int(np.prod(shape))))


def finish(writer: gguf.GGUFWriter) -> None:
    for index, (name, kind, shape) in enumerate(TENSORS):
        data = np.frombuffer(tensor_bytes(index, shape), dtype=np.uint8).reshape(shape)
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(OUT / "sample.gguf", "llama")
    writer.add_custom_alignment(64)
    writer.add_uint8("u8", 255)
    writer.add_int8("i8", -128)
    writer.add_uint16("u16", 65535)
    writer.add_int16("i16", -32768)
    writer.add_uint32("u32", 2**32 - 1)
    writer.add_int32("i32", -(2**31))
    writer.add_uint64("u64", 2**64 - 1)
    writer.add_int64("i64", -(2**63))
    writer.add_float32("f32", 1e-5)
    writer.add_float64("f64", 0.1)
    writer.add_bool("bool", True)
    writer.add_array("tokens", ["", "\u2581é", "a\0\n"])
    writer.add_array("ints", [1, -2, 3])
    writer.add_array("floats", [0.5, -1.0])
    writer.add_array("bools", [True, False])
    writer.add_array("bytes", b"\x00\xff")
    finish(writer)

    reader = gguf.GGUFReader(OUT / "sample.gguf")
    assert reader.fields["tokens"].contents() == ["", "\u2581é", "a\0\n"]
    for index, (tensor, (name, kind, shape)) in enumerate(zip(reader.tensors, TENSORS, strict=True)):
        assert (tensor.name, tensor.tensor_type.name) == (name, kind)
        assert tensor.data.tobytes() == tensor_bytes(index, shape)

    finish(gguf.GGUFWriter(OUT / "split.gguf", "llama", split_max_tensors=2, small_first_shard=True))
    finish(gguf.GGUFWriter(OUT / "big-endian.gguf", "llama", endianess=gguf.GGUFEndian.BIG))


if __name__ == "__main__":
    main()
