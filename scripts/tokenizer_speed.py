#!/usr/bin/env python3
"""Time the tokenizers beside llama.cpp's, and check that the ids agree.

Usage: tokenizer_speed.py TIMER VOCABULARY...      (needs: llama-cpp-python gguf numpy)

TIMER is the program that `cargo build --release -p oxherd --example tokenizer_time` makes. A VOCABULARY is a
GGUF file. `rwkv:FILE` stands for RWKV's algorithm on the 65,000 first tokens of FILE.

The text is 10 MB: 4 of prose (Python's reference manual and this project's documents), 4 of Python's library
source, and 2 of seeded random words in five other scripts, with numbers and emoji.
"""

import ctypes
import json
import pydoc_data.topics
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import llama_cpp as ll
import numpy as np
import vocabularies

MEGABYTE = 1_000_000
# Cyrillic, Arabic, Han, Hiragana and Hangul, and the longest word in each.
SCRIPTS = [
    (0x430, 0x44F, 9),
    (0x627, 0x63A, 7),
    (0x4E00, 0x5600, 12),
    (0x3041, 0x3093, 8),
    (0xAC00, 0xAE00, 4),
]
REPEATED = ["a", " ", "\n", "1", "<", "牛"]


def mixed_text() -> bytes:
    rng = random.Random(0)
    documents = sorted((Path(__file__).parent.parent / "docs").glob("*.md"))
    prose = "\n\n".join([*pydoc_data.topics.topics.values(), *(path.read_text() for path in documents)])
    code = "".join(path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    words = [str(rng.randrange(10**6)) for _ in range(2000)] + [chr(0x1F600 + index) for index in range(64)]
    for first, last, longest in SCRIPTS:
        lengths = [rng.randint(1, longest) for _ in range(10_000)]
        words += ["".join(chr(rng.randint(first, last)) for _ in range(length)) for length in lengths]
    rng.shuffle(words)
    # Zipf's law, as words in real text follow.
    foreign = " ".join(rng.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=200_000))
    shares = [(prose, 4), (code, 4), (foreign, 2)]
    parts = [(text.encode() * 20)[: share * MEGABYTE] for text, share in shares]
    return b"".join(part.decode(errors="ignore").encode() for part in parts)


def rwkv_from(path: Path, out: Path) -> Path:
    vocabulary, buffer = vocabularies.Peer(path).vocabulary, ctypes.create_string_buffer(1024)
    tokens = dict.fromkeys(bytes([byte]) for byte in range(256))
    for id in range(min(65_000, ll.llama_vocab_n_tokens(vocabulary))):
        length = ll.llama_token_to_piece(vocabulary, id, buffer, len(buffer), 0, False)
        tokens[buffer.raw[:length]] = None
    vocabularies.write(out, vocabularies.rwkv_keys([token for token in tokens if token]))
    return out


def ours(timer: str, path: Path, texts: list[bytes], folder: Path) -> list[tuple[float, list[int]]]:
    files = [folder / f"{index}.txt" for index in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text)
    lines = subprocess.run([timer, path, *files], check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return list(map(json.loads, lines))


def main(timer: str, *names: str) -> None:
    text = mixed_text()
    runs = [character.encode() * count for character in REPEATED for count in (MEGABYTE, 4 * MEGABYTE)]
    print("| Vocabulary | MB/s | llama.cpp | Ratio | Same ids | Slowest million, ms | Four million, ms |")
    for name in names:
        with tempfile.TemporaryDirectory() as temporary:
            folder, path = Path(temporary), Path(name.removeprefix("rwkv:"))
            if name.startswith("rwkv:"):
                path = rwkv_from(path, folder / "rwkv.gguf")
            (seconds, ids), *repeats = ours(timer, path, [text, *runs], folder)
            peer = vocabularies.Peer(path)
            start = time.perf_counter()
            expected = peer.encode(text)
            theirs = time.perf_counter() - start
        one, four = max((repeats[index][0], repeats[index + 1][0]) for index in range(0, len(runs), 2))
        rates = f"{len(text) / MEGABYTE / seconds:.1f} | {len(text) / MEGABYTE / theirs:.2f}"
        same = "yes" if np.array_equal(ids, expected) else "NO"
        growth = f"{one * 1000:.0f} | {four * 1000:.0f}"
        print(f"| {path.stem} | {rates} | {theirs / seconds:.1f} | {same} | {growth} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
