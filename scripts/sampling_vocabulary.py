"""The vocabulary of the sampling crate's tests, as llama.cpp loads it."""

import itertools
import tempfile
from pathlib import Path
from typing import Any

import vocabularies

SIZE = 5003
END = 0
CONTROLS = ["<end>", "<think>", "</think>"]
WORDS = [
    "é",
    "あ",
    "ァ一",
    "、",
    "\u2028",
    "😀",
    "int ",
    "return ",
    "true",
    "null",
    "- ",
    "/*",
    "*/",
    "\\u00",
]
ALPHABET = 'agin01 \n"{}():,=;'

RUNS = ("".join(run) for length in (2, 3) for run in itertools.product(ALPHABET, repeat=length))
TOKENS = [
    *(text.encode() for text in CONTROLS),
    *(bytes([byte]) for byte in range(256)),
    *(text.encode() for text in itertools.chain(WORDS, RUNS)),
][:SIZE]


def spell(text: str) -> list[int]:
    """One token a byte."""
    return [len(CONTROLS) + byte for byte in text.encode()]


def load() -> Any:
    keys = vocabularies.rwkv_keys(TOKENS[1:])
    keys["tokens"][END] = CONTROLS[END]
    keys["token_type"][: len(CONTROLS)] = [3] * len(CONTROLS)
    with tempfile.TemporaryDirectory() as folder:
        vocabularies.write(Path(folder, "vocabulary.gguf"), keys)
        return vocabularies.Peer(Path(folder, "vocabulary.gguf")).vocabulary
