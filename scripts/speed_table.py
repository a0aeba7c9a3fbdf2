#!/usr/bin/env python3
"""Print the speed table of docs/performance.md: Oxherd beside llama.cpp, case by case.

    speed_table.py --peer 'COMMAND' MODEL.gguf pp512:2.5 tg128:1.4 tg32x4

Each case may carry its target ratio after a colon. `COMMAND MODEL CASE` must time llama.cpp, built
for this processor, and print the JSON line that `oxherd bench --json` prints. The two engines run
back to back for each case, so that a change in the machine's load falls on both.
"""

import argparse
import json
import shlex
import subprocess


def rate(command: list[str]) -> float:
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return float(json.loads(output)["tokens_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--oxherd", default="target/release/oxherd")
    parser.add_argument("--peer", required=True, type=shlex.split)
    parser.add_argument("model")
    parser.add_argument("cases", nargs="+")
    args = parser.parse_args()

    print("| Case | Oxherd | llama.cpp | Ratio | Target |\n| --- | ---: | ---: | ---: | ---: |")
    for argument in args.cases:
        case, _, target = argument.partition(":")
        peer = rate([*args.peer, args.model, case])
        ours = rate([args.oxherd, "bench", "--json", "-m", args.model, case])
        print(f"| {case} | {ours:.1f} | {peer:.1f} | {ours / peer:.2f} | {target} |", flush=True)


if __name__ == "__main__":
    main()
