#!/usr/bin/env python3
"""Print the table of docs/quantization.md: each mix's size, divergence and speed.

    quantization_table.py [--peer 'COMMAND'] F16.gguf IMATRIX.gguf HELD_OUT.txt FOLDER MIX...

FOLDER keeps each file and its divergence, so a second run only times them. Speed is measured only with
--peer, which is as for speed_table.py.
"""

import json
import subprocess
from pathlib import Path

from speed_table import arguments, output, rates


def main() -> None:
    parser = arguments(__doc__)
    for name in ("model", "imatrix", "text", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("mixes", nargs="+")
    args = parser.parse_args()
    args.folder.mkdir(exist_ok=True)
    base = args.folder / "base.logits"
    perplexity = [args.oxherd, "perplexity", "--json", "--kl-divergence-base", base]
    if not base.exists():
        output(*perplexity, "-m", args.model, "-f", args.text, "--chunks", 8)

    print("| Mix | MB | KL divergence | Same top, % | pp512 | Ratio | tg128 | Ratio |")
    print("| --- |" + " ---: |" * 7)
    for mix in args.mixes:
        model, kept = args.folder / f"{mix}.gguf", args.folder / f"{mix}.json"
        if not model.exists():
            command = [args.oxherd, "quantize", "--imatrix", args.imatrix, args.model, model, mix]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        if not kept.exists():
            kept.write_text(json.dumps(output(*perplexity, "--kl-divergence", "-m", model)))
        quality = json.loads(kept.read_text())
        cells = [mix, f"{model.stat().st_size / 1e6:,.0f}", f"{quality['kl_divergence']['value']:#.3g}"]
        cells.append(f"{100 * quality['same_top']['value']:.1f}")
        for case in ("pp512", "tg128") if args.peer else ():
            ours, peer = rates(args, model, case)
            cells += [f"{ours:.0f}", f"{ours / peer:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
