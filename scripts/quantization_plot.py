#!/usr/bin/env python3
"""Draw docs/quantization.svg from the table in docs/quantization.md. Needs: pip install matplotlib"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
FAMILIES = {"K types": r"Q\d_K.*", "IQ types": r"IQ.*", "others": r"Q[458]_[01]|..FP4"}


def main() -> None:
    rows = re.findall(
        r"^\| (\w+) \| ([\d,]+) \| ([\d.]+) \|", (DOCS / "quantization.md").read_text(), re.MULTILINE
    )
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8})
    figure, axes = plt.subplots(figsize=(9, 6), layout="constrained")
    for family, pattern in FAMILIES.items():
        found = [
            (mix, int(size.replace(",", "")), float(kl))
            for mix, size, kl in rows
            if re.fullmatch(pattern, mix)
        ]
        axes.scatter([size for _, size, _ in found], [kl for _, _, kl in found], s=14, label=family)
        for mix, size, kl in found:
            side = -1 if re.match("IQ|Q[45]_K", mix) else 1
            align = "left" if side > 0 else "right"
            slant = {"rotation": 45, "rotation_mode": "anchor", "ha": align, "va": "center"}
            axes.annotate(mix, (size, kl), (4 * side, 4 * side), textcoords="offset points", **slant)
    axes.set(xlabel="file size, MB", ylabel="KL divergence from F16", yscale="log", title="SmolLM2 1.7B")
    axes.margins(0.08)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(DOCS / "quantization.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
