#!/usr/bin/env python3
"""Record what transformers renders from OpenAI chat bodies, under published templates and under snippets of Jinja.

Usage: chat_fixtures.py TEMPLATES_FOLDER      (needs: transformers jinja2)

TEMPLATES_FOLDER is `templates` under OXHERD_TEST_DATA. Only hashes of its renderings are recorded.
"""

import copy
import json
import re
import sys
from pathlib import Path
from typing import Any

import jinja2
from text_files import OUT, fnv_1a, write_json
from transformers.utils.chat_template_utils import render_jinja_template

Json = dict[str, Any]

TOOLS: list[Json] = json.loads((OUT / "tools.json").read_text())
AS_A_LIST = r"""['"]type['"]: ['"]text['"]"""
SNIPPETS = [
    "{{ 'a\\n\\nb\\n' | indent }}|{{ 'a\\n\\nb' | indent(2, true) }}|{{ 'a\\n\\nb' | indent('>', blank=true) }}",
    "{{ none | default('a') }}{{ '' | default('b', true) }}{{ [1, none, 'é'] | join(',') }}{{ 7 / 2 }}",
    "{{ 1e21 }} {{ 0.00001 | string }} {{ 2.0 }} {{ 3 | string }}",
    "{{ 'aB cD' | title }}{{ 'aB cD' | capitalize }}{{ {'b': 1, 'A': 2, 'a': 3} | dictsort }}{{ -7 // 2 }}",
    "{{ ['a', 'b', 'a'] | unique | list }}{{ '%s=%d' | format('a', 1) }}{{ 'a' in missing }}{{ missing | length }}",
    "{{ {'b': [1, 2.5, none, true], 'a': '<é>&\\n\"', 3: {}} | tojson }}",
    "{{ {'b': [1, []], 'a': {'c': 'é🐂'}} | tojson(indent=2, sort_keys=true, ensure_ascii=true) }}",
    "{{ [{'a': 1}, 1e16, 1e-7, 0.0001, 3.0] | tojson(separators=(',', ':')) }}",
    "{{ messages }} {{ [none, true, 'it\\'s', 1.0, (1, 2)] }} {{ none }} {{ missing }}",
    "{% for v in [none, 'a', {}, [], 1, missing] %}{{ v is iterable }}{{ v is sequence }} {% endfor %}",
    "{{ 'a,b,c'.rsplit(',', 1) }}{{ ' a  b c '.rsplit(none, 1) }}{{ ' a  b '.rsplit() }}{{ ''.rsplit(',') }}",
    "{{ 'a=b=c'.partition('=') }}{{ 'a=b=c'.rpartition('=') }}{{ 'a'.rpartition('=') }}",
    "{{ 'abc'.removeprefix('a').removesuffix('x') }}{{ ' a '.strip().upper() }}{{ 'é🐂b'[::-1] }}",
    "a\n  {% if true %}\n b\n  {% endif %}\nc\n",
    "a\r\n{{ 'b\r\nc' }}\r\n{% if true %}\r\nd{% endif %}\r\n",
    "a \n{%- generation -%}\n b {% set x = 1 %}{%endgeneration%}\n{{ x }}generation",
    "{% for i in range(5) %}{%if i==1%}{% continue %}{%elif i==3%}{% break %}{%endif%}{{ i }}{% endfor %}",
    "{{ tools is none }} {{ strftime_now('%d %b %Y') | length }} {{ messages[0].content | trim }}",
]


def says(role: str, content: Any, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def call(number: int, name: str, **arguments: Any) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def parts(role: str) -> Json:
    return says(role, [{"type": "text", "text": f"{role}-{word}"} for word in ("one", "two")])


CALLS = [
    call(0, "get_weather", city='São "Paulo"\n', days=3, metric=True),
    call(1, "edit", path="a.txt", changes=[{"line": 1, "text": "<é>"}], ratio=0.5, note=None),
]
RESULTS = [says("tool", '{"sky": "clear"}', tool_call_id=each["id"]) for each in CALLS]
QUESTION = says("user", ' Is 1 < 2, "é"?\n')
CONVERSATIONS = [
    [says("user", "Hello")],
    [says("system", "Be brief."), QUESTION, says("assistant", "Yes."), says("user", "Why?")],
    [QUESTION, says("assistant", "<think>\nEasy.\n</think>\n\nOne."), says("user", "More.")],
    [says("developer", "Be brief."), QUESTION, says("assistant", "Yes.", reasoning_content="Hm."), QUESTION],
    [QUESTION, says("assistant", None, tool_calls=CALLS[:1], reasoning_content="Ask."), RESULTS[0]],
    [QUESTION, says("assistant", "Wait.", tool_calls=CALLS), *RESULTS, says("assistant", "Clear."), QUESTION],
    [QUESTION, {"role": "assistant", "tool_calls": CALLS[1:]}, {**RESULTS[1], "name": "edit"}],
    [parts("system"), parts("user"), parts("assistant"), says("user", [{"type": "text", "text": "Alone"}])],
]
BODIES: list[Json] = [
    *({"messages": messages} for messages in CONVERSATIONS),
    {"messages": CONVERSATIONS[4], "chat_template_kwargs": {"enable_thinking": True}},
    {"messages": CONVERSATIONS[0], "chat_template_kwargs": {"enable_thinking": False}},
    {"messages": CONVERSATIONS[0], "reasoning_effort": "high"},
    {"messages": CONVERSATIONS[3][1:3], "add_generation_prompt": False},
    {"messages": [QUESTION, says("assistant", "It is ")], "continue_final_message": True},
]


def render(source: str, body: Json) -> str:
    """transformers takes arguments parsed, and knows no `developer`."""
    messages = copy.deepcopy(body["messages"])
    for message in messages:
        message["content"] = message.get("content") or ""
        if message["role"] == "developer" and "'developer'" not in source and '"developer"' not in source:
            message["role"] = "system"
        for each in message.get("tool_calls", []):
            each["function"]["arguments"] = json.loads(each["function"]["arguments"])
    continues = body.get("continue_final_message", False)
    rendered, _ = render_jinja_template(
        [messages],
        tools=body.get("tools"),
        chat_template=source,
        add_generation_prompt=body.get("add_generation_prompt", not continues),
        continue_final_message=continues,
        bos_token="<s>",
        eos_token="</s>",
        **body.get("chat_template_kwargs", {}),
        **{key: body[key] for key in ["reasoning_effort"] if key in body},
    )
    return str(rendered[0])


def attempt(source: str, body: Json) -> str | None:
    try:
        return render(source, body)
    except (jinja2.TemplateError, RecursionError, TypeError, ValueError):
        return None


def joined(message: Json) -> Json:
    content = message.get("content")
    if not isinstance(content, list):
        return message
    return {**message, "content": "\n".join(part["text"] for part in content)}


def expected(source: str, body: Json) -> str | None:
    """None where transformers raises. Parts that a template would refuse, drop or print as a list are joined."""
    messages = [joined(message) for message in body["messages"]]
    for index, message in enumerate(body["messages"]):
        if messages[index] != message:
            tried = [*messages[:index], message, *messages[index + 1 :]]
            text = attempt(source, {**body, "messages": tried}) or ""
            if all(part["text"] in text for part in message["content"]) and not re.search(AS_A_LIST, text):
                messages = tried
    return attempt(source, {**body, "messages": messages})


def main(templates: str) -> None:
    write_json("snippets.json", [(source, render(source, BODIES[0])) for source in SNIPPETS])
    hashes = {}
    for path in sorted(Path(templates).glob("*.jinja")):
        # Each date becomes its format.
        source = path.read_text().replace("strftime_now(", "(")
        texts = [
            expected(source, {**body, "tools": tools})
            for body in BODIES
            for tools in (None, TOOLS[:1], TOOLS)
        ]
        hashes[path.name] = [text and fnv_1a(text) for text in texts]
    write_json("templates.json", [BODIES, hashes])


if __name__ == "__main__":
    main(*sys.argv[1:])
