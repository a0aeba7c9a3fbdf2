#!/usr/bin/env python3
"""Time `oxherd run` as it rewrites 60 lines of source, with and without speculation, beside llama.cpp.

    rewrite_speed.py --peer 'COMMAND' MODEL.gguf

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
PROMPT = (
    f"```python\n{SOURCE}```\n\nRewrite this code exactly as it is, with every comment, "
    "but rename `cur_line` to `current`. Reply with the whole code."
)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model")
    args = parser.parse_args()
    rates: dict[str, list[float]] = {"on": [], "off": []}
    replies = set()
    for spec in list(rates) * int(args.runs):
        command = [args.oxherd, "run", "-m", args.model, "-p", PROMPT, "-n", "600", "--spec", spec]
        run = subprocess.run(command, check=True, capture_output=True, text=True)
        ((length, count, rate),) = re.findall(r"prompt: (\d+).*reply: (\d+) tokens, ([\d.]+)", run.stderr)
        rates[spec].append(float(rate))
        replies.add(run.stdout)
    if len(replies) > 1:
        raise SystemExit("the replies differ")
    on, off = map(statistics.median, rates.values())
    case = f"tg32@{int(length) + int(count) // 2}"
    peer = output(*args.peer, "--runs", args.runs, args.model, case)["tokens_per_second"]
    print(f"{on:.1f} tokens/s; --spec off {off:.1f} ({on / off:.2f}); llama.cpp {peer:.1f} ({on / peer:.2f})")


if __name__ == "__main__":
    main()
