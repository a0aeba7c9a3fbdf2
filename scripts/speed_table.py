#!/usr/bin/env python3
"""Print a speed table of docs/performance.md: Oxherd beside llama.cpp, case by case.

    speed_table.py --peer 'COMMAND' MODEL.gguf pp512:2.5 tg128:1.4 tg32x4

Each case may carry its target ratio after a colon. `COMMAND --runs N MODEL CASE` must time llama.cpp, built
for this processor, and print the JSON line that `oxherd bench --json` prints. The two engines run
back to back for each case, so that a change in the machine's load falls on both.
"""

import argparse
import json
import shlex
import subprocess
from typing import Any


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--oxherd", default="target/release/oxherd")
    parser.add_argument("--peer", type=shlex.split)
    parser.add_argument("--runs", default="3")
    return parser


def output(*command: object) -> Any:
    """The JSON that a command prints."""
    return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)


def rates(args: argparse.Namespace, model: object, case: str) -> tuple[float, float]:
    """Oxherd's tokens a second, and llama.cpp's."""
    peer = output(*args.peer, "--runs", args.runs, model, case)
    ours = output(args.oxherd, "bench", "--json", "--runs", args.runs, "-m", model, case)
    return ours["tokens_per_second"], peer["tokens_per_second"]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model")
    parser.add_argument("cases", nargs="+")
    args = parser.parse_args()
    if not args.peer:
        parser.error("--peer is required")

    print("| Case | Oxherd | llama.cpp | Ratio | Target |\n| --- | ---: | ---: | ---: | ---: |")
    for argument in args.cases:
        case, _, target = argument.partition(":")
        ours, peer = rates(args, args.model, case)
        print(f"| {case} | {ours:.1f} | {peer:.1f} | {ours / peer:.2f} | {target} |", flush=True)


if __name__ == "__main__":
    main()
