#!/usr/bin/env python3
"""Check the grammars of tool calls with llguidance, under published templates.

Usage: tool_grammars.py PROGRAM TEMPLATES_FOLDER      (needs: llguidance jsonschema transformers jinja2)

PROGRAM is what `cargo build -p oxherd-text --example tool_calls` makes. For each format and `tool_choice`, with the
format's markers as control tokens and as text:

- the grammar accepts the calls that the template itself writes, and refuses them once they break their schema;
- seeded random replies that it allows parse, obey `tool_choice`, and have arguments that fit their schemas.
"""

import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import jsonschema
import llguidance
from chat_fixtures import CALLS, QUESTION, TOOLS, Json, attempt, call, says
from text_files import OUT

WALKS, MAX_STEPS = 40, 400
# The published templates, by the formats that they have.
FORMATS: Json = json.loads((OUT / "formats.json").read_text())
# transformers cannot render these with the tools.
UNRENDERED = ["Kimi-K2-Instruct", "llama-cpp-deepseek-r1", "NousResearch-Hermes-3-Llama-3.1-8B-tool_use"]
MARKER = re.compile(
    r"｜DSML｜|<｜tool[^<>]*>|<\|[^<>]*>|<[a-z_]+\|>|</?(?:think|tool_call|arg_\w+)>|\[/?[A-Z_]+\]"
)
END = re.compile(r"<turn\|>|<\|(im_end|eot_id|call|tool_response)\|?>|</s>|<｜end▁of▁sentence｜>")
TREE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/tree"}}, "additionalProperties": False}
HARD = {
    "$defs": {"tree": TREE},
    "properties": {
        "tree": {"$ref": "#/$defs/tree"},
        "code": {"type": "string", "pattern": r"^[a-c]{2}/\d$|^x$"},
        "short": {"type": "string", "minLength": 1, "maxLength": 3},
        "either": {"anyOf": [{"enum": ["a", "none"]}, {"type": "null"}, {"type": "boolean"}]},
        "pair": {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2},
        "map": {"type": "object", "additionalProperties": {"const": 1}},
    },
    "required": ["code", "pair"],
}
MORE: list[Json] = [
    {"name": "get", "parameters": HARD},
    {"name": "now"},
    {"name": "free", "parameters": {"type": "object"}},
]
CHOICES = ["auto", "required", "none", {"type": "function", "function": {"name": "edit"}}]
BROKEN = [
    call(0, "get_weather", days=3),
    call(0, "get_weather", city="a", days=10),
    call(0, "other", city="a"),
]


class Vocabulary:
    """The bytes, the control tokens, and a token that ends the reply."""

    def __init__(self, controls: list[str]) -> None:
        self.controls = controls
        self.tokens = [bytes([byte]) for byte in range(256)] + [
            text.encode() for text in [*controls, "<eos>"]
        ]
        self.eos_token_id, self.bos_token_id = len(self.tokens) - 1, None
        self.special_token_ids = list(range(256, len(self.tokens)))

    def __call__(self, text: bytes) -> list[int]:
        return list(text)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for part in re.split(f"({MARKER.pattern})", text):
            ids += [256 + self.controls.index(part)] if part in self.controls else part.encode()
        return ids

    def show(self, ids: list[int]) -> str:
        return repr(b"".join(self.tokens[id] for id in ids).decode(errors="replace"))


def written(source: str, body: Json, calls: list[Json], in_reasoning: bool) -> str | None:
    """The reply with these calls, as the template writes it into a conversation."""
    messages = [*body["messages"], says("assistant", "", tool_calls=calls, reasoning_content="Hm.")]
    prompt = attempt(source, body)
    whole = attempt(source, {**body, "messages": messages, "add_generation_prompt": False})
    if prompt is None or whole is None:
        return None
    shared = os.path.commonprefix([prompt, whole])
    reply = END.split(whole[len(shared.removesuffix("<")) :])[0]
    return ("</think>" if in_reasoning and "</think>" not in reply else "") + reply


def walk(
    matcher: Any, vocabulary: Vocabulary, hints: list[list[int]], rng: random.Random
) -> list[int] | None:
    """Random tokens, with markers and closing signs tried often enough for a reply to get somewhere."""
    ids: list[int] = []
    for _ in range(MAX_STEPS):
        if matcher.is_accepting() and (matcher.is_stopped() or rng.random() < 0.03):
            return ids
        hint = rng.choice(hints)
        if rng.random() < 0.3 or matcher.validate_tokens(hint) < len(hint):
            bias = matcher.compute_logit_bias()
            allowed = [id for id in range(vocabulary.eos_token_id) if bias[id]]
            assert not matcher.is_error(), f"{matcher.get_error()} after {vocabulary.show(ids)}"
            if not allowed:
                return ids
            hint = [rng.choice([id for id in allowed if id < 128 or id > 255] or allowed)]
        assert matcher.consume_tokens(hint), matcher.get_error()
        ids += hint
        while (forced := matcher.compute_ff_tokens()) and matcher.consume_tokens(forced):
            ids += forced
    return None


def check(program: str, name: str, source: str, choice: Any, as_controls: bool) -> int:
    """Returns the number of calls in the random replies."""
    body: Json = {"messages": [QUESTION], "tools": TOOLS, "tool_choice": choice}
    body["chat_template_kwargs"] = {"enable_thinking": True}
    markers = sorted(set(MARKER.findall(source + FORMATS[name]["sample"] + "<|constrain|>")))
    vocabulary = Vocabulary(markers if as_controls else [])
    tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(vocabulary))
    tools = [*TOOLS, *({"type": "function", "function": {"description": "More.", **tool}} for tool in MORE)]

    def ask(replies: list[list[int]]) -> Any:
        job = {"template": source, "body": {**body, "tools": tools}, "controls": vocabulary.controls}
        line = json.dumps({**job, "replies": replies})
        return json.loads(
            subprocess.run([program], input=line.encode(), stdout=subprocess.PIPE, check=True).stdout
        )

    turn = ask([])
    assert turn["format"] == name, turn["format"]
    start = llguidance.LLMatcher(tokenizer, turn["grammar"], log_level=0)
    assert not start.is_error(), start.get_error()

    def accepts(reply: str) -> bool:
        matcher = start.deep_copy()
        return bool(matcher.consume_tokens(vocabulary.encode(reply)) and matcher.is_accepting())

    # JSON keeps the order of the schema.
    edit = call(1, "edit", **dict(sorted(json.loads(CALLS[1]["function"]["arguments"]).items())))
    cases = [
        ([edit], choice != "none"),
        (CALLS[:1], choice in CHOICES[:2]),
        *(([bad], False) for bad in BROKEN),
    ]
    if name not in ("harmony", "llama3"):
        cases.append(([CALLS[0], edit], choice in CHOICES[:2]))
    for calls, is_allowed in cases if name != "generic" else []:
        reply = written(source, body, calls, turn["in_reasoning"])
        # To Llama 3, what names no tool that may be called is plain text.
        is_text = name == "llama3" and (choice == "none" or choice == "auto" and calls == BROKEN[2:])
        assert reply and accepts(reply) == (is_allowed or is_text), (
            f"{reply!r} should be allowed: {is_allowed}"
        )

    signs = [
        *'"""}}]],',
        "\n</parameter>",
        "</｜DSML｜parameter>",
        "<｜DSML｜tool_calls>",
        '{"name": "get", ',
    ]
    hints = [vocabulary.encode(text) for text in [*markers, *signs, "<|end|><|start|>assistant"]]
    rng = random.Random(0)
    walks = [walk(start.deep_copy(), vocabulary, hints, rng) for _ in range(WALKS)]
    replies = [ids for ids in walks if ids is not None]
    schemas = {tool["function"]["name"]: tool["function"].get("parameters", {"const": {}}) for tool in tools}
    parsed = ask(replies)["calls"]
    for ids, calls in zip(replies, parsed, strict=True):
        # JSON allows numbers such as 1e999, which the parser refuses.
        if isinstance(calls, str) and "number out of range" in calls:
            continue
        assert isinstance(calls, list), f"{calls}: {vocabulary.show(ids)}"
        names = [called for called, _ in calls]
        obeys = [True, bool(names), not names, names == ["edit"]][CHOICES.index(choice)]
        fits = all(
            jsonschema.Draft202012Validator(schemas[called]).is_valid(given) for called, given in calls
        )
        assert obeys and fits, f"{calls}: {vocabulary.show(ids)}"
    return sum(len(calls) for calls in parsed if isinstance(calls, list))


def main(program: str, templates: str) -> None:
    failed = False
    for name, format in FORMATS.items():
        for file in [file for file in format["templates"] if file not in UNRENDERED]:
            source, count = (Path(templates) / f"{file}.jinja").read_text(), 0
            for choice, as_controls in ((choice, flag) for choice in CHOICES for flag in (False, True)):
                try:
                    count += check(program, name, source, choice, as_controls)
                except AssertionError as error:
                    print(f"FAILED {file}, {choice}, control tokens {as_controls}: {str(error)[:700]}")
                    failed = True
                    break
            print(f"{name}, {file}: {count} random calls", flush=True)
            failed |= count == 0
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
