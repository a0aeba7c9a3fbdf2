#!/usr/bin/env python3
"""Record how llama.cpp cuts text under each pre-tokenizer's name, and what it makes of an RWKV vocabulary.

Usage: tokenizer_fixtures.py LLAMA_CPP_SOURCE      (needs: llama-cpp-python gguf)

The names are read from the source of the same llama.cpp. The vocabulary has a token for every stretch of the
texts and merges that reach it, so each piece that a pre-tokenizer leaves comes out as one token.
"""

import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import vocabularies
from text_files import write_json

TEXTS = [
    "She's THEY'LL 'tis",
    "camelCase HTTPGet",
    "1234567 a12345 .5",
    "x = f(a)+`b`;\n/c",
    "  a   b\t\tc  ",
    "a\r\n\r\n b \n\nc\n",
    "a \t\n       b",
    "牛が歩く、a牛",
    "한글 ไทย！1",
    "é e\u0301 вол…",
    "कि ٣٤ ²½",
    "🐂🐂 $5 a_b|c",
    "a\u200cb [\u200cc <\u200c",
    "a\u00a0b\u3000 .c",
    "IMGIMGABZ!? --",
]
# A token that no merge reaches, which only a pre-tokenizer that takes words whole can give.
UNMERGED = "qzq"
OVER_CHARACTERS = [
    *("gemma4", "granite-embed-multi-311m", "sarvam-moe", "domyn-small", "mmbert", "soprano", "whitespace")
]
# llama.cpp lacks Unicode's letter cases, so it does not cut these texts by the publisher's pattern.
APPROXIMATED = {name: [TEXTS[1]] for name in ("cohere2moe", "tiny_aya", "flint", "youtu")}
APPROXIMATED["kimi-k2"] = [TEXTS[1], TEXTS[9], TEXTS[10]]
RWKV_TOKENS = ["\n\n", " the", "the", "th", "ox", " ox's", "'\"", "\\n", "é", "牛が", "\x7f\t", "\u200b"]
RWKV_TEXTS = ["the ox's thee\n\n\n", "'\"\\n\\é", "牛が牛\x7f\t\u200b🐂", ""]


def byte_level(text: str) -> str:
    plain = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in plain]
    return "".join(chr(byte if byte in plain else 256 + others.index(byte)) for byte in text.encode())


def joining_vocabulary(texts: list[str]) -> dict[str, Any]:
    """Longer merges come first, so the first pair to join grows until it fills its piece."""
    stretches = {text[start:end] for text in texts for end in range(len(text) + 1) for start in range(end)}
    tokens = sorted(stretches | set(UNMERGED), key=lambda token: (-len(token), token))
    joined = [token for token in tokens if len(token) > 1 and not {" ", "\n"} & set(token)]
    merges = [f"{token[:cut]} {token[cut:]}" for token in joined for cut in sorted({1, len(token) - 1})]
    roles = {"bos_token_id": 0, "eos_token_id": 1}
    return {"model": "gpt2", "tokens": ["<s>", "</s>", UNMERGED, *tokens], "merges": merges, **roles}


def pre_tokenizers(source: Path, scratch: Path) -> dict[str, Any]:
    names = re.findall(r'tokenizer_pre == "([^"]+)"', (source / "src/llama-vocab.cpp").read_text())
    # The last spellings are for the pre-tokenizers that change a text before they cut it.
    changed = [text.replace("[\u200c", "[").replace("<\u200c", "<") for text in TEXTS if "\u200c" in text]
    lines = [text.replace("\n", "\n ").replace("\n  ", "\n ") for text in TEXTS]
    spellings = {
        "bytes": [byte_level(text) for text in TEXTS + changed],
        "characters": [f" {text}".replace(" ", "▁") for text in TEXTS + lines]
        + [re.sub(r"\s+", " ", text.lower()) for text in TEXTS],
    }
    groups: dict[tuple[str, str], list[str]] = {}
    for name in sorted(set(names)):
        alphabet = "characters" if name in OVER_CHARACTERS else "bytes"
        keys = joining_vocabulary(spellings[alphabet])
        vocabularies.write(scratch, {**keys, "pre": name, "model": name if name == "whitespace" else "gpt2"})
        peer = vocabularies.Peer(scratch)
        lengths = [
            None
            if text in APPROXIMATED.get(name, [])
            else [len(keys["tokens"][id]) for id in peer.encode(text.encode(), special=True)]
            for text in [*TEXTS, UNMERGED]
        ]
        groups.setdefault((alphabet, json.dumps(lengths)), []).append(name)
    cuts = [(alphabet, names, json.loads(lengths)) for (alphabet, lengths), names in groups.items()]
    return {"texts": [*TEXTS, UNMERGED], "spellings": spellings, "cuts": cuts}


def rwkv(scratch: Path) -> dict[str, Any]:
    listed: list[str | bytes] = [chr(byte) if byte < 128 else bytes([byte]) for byte in range(256)]
    listed += [*RWKV_TOKENS, "🐂".encode()[:3]]
    tokens = [token.encode() if isinstance(token, str) else token for token in listed]
    file = "".join(f"{id} {token!r} {len(tokens[id - 1])}\n" for id, token in enumerate(listed, 1))
    keys = vocabularies.rwkv_keys(tokens)
    vocabularies.write(scratch, keys)
    ids = [vocabularies.Peer(scratch).encode(text.encode()).tolist() for text in RWKV_TEXTS]
    return {"file": file, "tokens": keys["tokens"], "texts": RWKV_TEXTS, "ids": ids}


def main(source: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder) / "vocabulary.gguf"
        write_json("pre_tokenizers.json", pre_tokenizers(Path(source), scratch))
        write_json("rwkv.json", rwkv(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
