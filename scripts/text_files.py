"""The fixtures of the text crate."""

import json
from pathlib import Path
from typing import Any

OUT = Path(__file__).parent.parent / "crates/text/tests/fixtures"


def write_json(name: str, value: Any) -> None:
    (OUT / name).write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def fnv_1a(text: str) -> str:
    value = 0xCBF29CE484222325
    for byte in text.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return f"{value:016x}"
