"""Vocabulary-only GGUF files, and llama.cpp's tokenizer on them."""

from pathlib import Path
from typing import Any

import gguf
import llama_cpp as ll
import numpy as np
from numpy.typing import NDArray

SILENCE = ll.llama_log_callback(lambda *_: None)


def write(path: Path, keys: dict[str, Any]) -> None:
    """Writes each entry under `tokenizer.ggml.`."""
    writer = gguf.GGUFWriter(path, "llama")
    for name, value in keys.items():
        kind = gguf.GGUFValueType.UINT32 if isinstance(value, int) else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"tokenizer.ggml.{name}", value, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def rwkv_keys(tokens: list[bytes]) -> dict[str, Any]:
    """The keys of an RWKV vocabulary, whose first token is its only control token."""
    texts = ["<s>", *(repr(token)[2:-1] for token in tokens)]
    return {"model": "rwkv", "tokens": texts, "token_type": [3] + [1] * len(tokens), "eos_token_id": 0}


class Peer:
    """llama.cpp's tokenizer."""

    def __init__(self, path: Path) -> None:
        ll.llama_log_set(SILENCE, None)
        params = ll.llama_model_default_params()
        params.vocab_only = True
        model = ll.llama_model_load_from_file(bytes(path), params)
        if not model:
            raise SystemExit(f"llama.cpp refuses {path}")
        self.vocabulary = ll.llama_model_get_vocab(model)

    def encode(self, text: bytes, special: bool = False) -> NDArray[np.int32]:
        ids = np.empty(3 * len(text) + 8, np.int32)
        pointer = ids.ctypes.data_as(ll.llama_token_p)
        return ids[: ll.llama_tokenize(self.vocabulary, text, len(text), pointer, len(ids), special, special)]
