#!/usr/bin/env python3
"""Print the table of speculation in docs/performance.md, from the timings that `oxherd run` reports.

    generation_speed.py --peer 'COMMAND' MODEL.gguf

COMMAND is as for speed_table.py. llama.cpp does not speculate by default, so its rate is that of plain steps at
the reply's mean depth.
"""

import inspect
import re
import statistics
import subprocess
import textwrap

from speed_table import arguments, output

SOURCE = "".join(textwrap.dedent(inspect.getsource(textwrap.TextWrapper._wrap_chunks)).splitlines(True)[:60])
PROMPTS = {
    "rewrite 60 lines": f"```python\n{SOURCE}```\n\nRewrite this code exactly as it is, with every comment, "
    "but rename `cur_line` to `current`. Reply with the whole code.",
    "a story": "Write a long story about a lighthouse keeper who finds a letter.",
    "an essay": "Explain at length why the Roman Empire split in two.",
}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model")
    args = parser.parse_args()
    print("| Task | Tokens | Default | `--spec off` | Ratio | llama.cpp | Ratio |\n| --- |" + " ---: |" * 6)
    for name, prompt in PROMPTS.items():
        limit = "600" if SOURCE in prompt else "200"
        rates: dict[str, list[float]] = {"on": [], "off": []}
        replies = set()
        for spec in list(rates) * int(args.runs):
            command = [args.oxherd, "run", "-m", args.model, "-p", prompt, "-n", limit, "--spec", spec]
            run = subprocess.run(command, check=True, capture_output=True, text=True)
            ((length, count, rate),) = re.findall(r"prompt: (\d+).*reply: (\d+) tokens, ([\d.]+)", run.stderr)
            rates[spec].append(float(rate))
            replies.add(run.stdout)
        if len(replies) > 1:
            raise SystemExit(f"{name}: the replies differ")
        on, off = map(statistics.median, rates.values())
        case = f"tg32@{int(length) + int(count) // 2}"
        peer = output(*args.peer, "--runs", args.runs, args.model, case)["tokens_per_second"]
        print(
            f"| {name} | {count} | {on:.1f} | {off:.1f} | {on / off:.2f} | {peer:.1f} | {on / peer:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
