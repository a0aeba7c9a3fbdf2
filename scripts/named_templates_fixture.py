#!/usr/bin/env python3
"""Record hashes of what llama.cpp renders under each of its built-in templates.

Usage: named_templates_fixture.py      (needs: llama-cpp-python)
"""

import ctypes

import llama_cpp as ll
from text_files import fnv_1a, write_json

TURNS = [("user", " Hi\n"), ("assistant", " Yes. "), ("user", "é?"), ("assistant", "No."), ("user", "Why? ")]
CONVERSATIONS = [TURNS[:1], TURNS, [("system", " Be brief.\n"), *TURNS]]


def render(name: bytes, turns: list[tuple[str, str]]) -> str:
    messages = (ll.llama_chat_message * len(turns))(*((role.encode(), text.encode()) for role, text in turns))
    out = ctypes.create_string_buffer(4096)
    length = ll.llama_chat_apply_template(name, messages, len(turns), True, out, len(out))
    return out.raw[:length].decode()


def main() -> None:
    listed = (ctypes.c_char_p * 256)()
    names = list(filter(None, listed[: ll.llama_chat_builtin_templates(listed, len(listed))]))
    # Yandex's format has no system turn, which llama.cpp drops and we refuse.
    cases = {name: CONVERSATIONS[: 2 if name == b"yandex" else None] for name in names}
    hashes = {name.decode(): [fnv_1a(render(name, turns)) for turns in cases[name]] for name in names}
    write_json("named_templates.json", [CONVERSATIONS, hashes])


if __name__ == "__main__":
    main()
