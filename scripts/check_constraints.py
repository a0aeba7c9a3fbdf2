#!/usr/bin/env python3
"""Have a model answer 250 requests under JSON Schemas. At least 200 must end normally, and all those be valid.

Usage: check_constraints.py OXHERD MODEL      (needs: jsonschema)
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jsonschema


def record(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


WORD = {"type": "string", "minLength": 2, "maxLength": 20}
TREE = record(name=WORD, children={"type": "array", "items": {"$ref": "#"}, "maxItems": 2})
SCHEMAS: dict[str, dict[str, Any]] = {
    "a person": record(
        name=WORD, age={"type": "integer", "minimum": 18, "maximum": 99}, alive={"type": "boolean"}
    ),
    "three prices": {
        "type": "array",
        "items": {"type": "number", "exclusiveMinimum": 0},
        "minItems": 3,
        "maxItems": 3,
    },
    "a flight": record(
        code={"type": "string", "pattern": "^[A-Z]{2}[0-9]{3}$"}, day={"type": "string", "format": "date"}
    ),
    "a review's mood": record(mood={"enum": ["good", "bad", None]}, why={"anyOf": [WORD, {"type": "null"}]}),
    "a small family tree": TREE,
}


def main(oxherd: str, model: str) -> None:
    asked = [(topic, seed) for topic in SCHEMAS for seed in range(50)]
    requests = [
        {
            "messages": [{"role": "user", "content": f"Describe {topic} in JSON."}],
            "json_schema": SCHEMAS[topic],
            "seed": seed,
        }
        for topic, seed in asked
    ]
    with tempfile.TemporaryDirectory() as folder:
        output, lines = Path(folder, "replies"), "\n".join(map(json.dumps, requests))
        subprocess.run(
            [oxherd, "batch", "-m", model, "-n", "150", "-o", output], input=lines, text=True, check=True
        )
        choices = [json.loads(line)["choices"][0] for line in output.read_bytes().splitlines()]
    whole = [
        (topic, choice)
        for (topic, _), choice in zip(asked, choices, strict=True)
        if choice["finish_reason"] == "stop"
    ]
    for topic, choice in whole:
        jsonschema.validate(
            json.loads(choice["message"]["content"]),
            SCHEMAS[topic],
            format_checker=jsonschema.FormatChecker(),
        )
    print(f"{len(whole)} of {len(asked)} replies ended normally, and all of those are valid")
    sys.exit(len(whole) < 200)


if __name__ == "__main__":
    main(*sys.argv[1:])
