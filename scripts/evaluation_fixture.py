"""Writes a tiny model with experts, a text and tasks, and what llama.cpp's tools make of them.

Usage: evaluation_fixture.py FOLDER, where the folder has llama-perplexity and llama-imatrix.
Needs: pip install numpy gguf
"""

import csv
import json
import random
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from seeded_weights import CRATES, weights

DATA = CRATES / "cli/tests/data/evaluation"
WIDTH, INNER, EXPERTS, TASKS = 32, 12, 4, 20
SENTENCE = "the ox herd went over a wide river and found some green grass near an old mill"
WORDS = SENTENCE.split()
TOKENS = ["<unk>", "<s>", "</s>", "<0x0A>", *"▁.,abcdefghijklmnopqrstuvwxyz"]
TOKENS += sorted({f"▁{word[:end]}" for word in WORDS for end in range(1, min(len(word), 3) + 1)})
CHUNKS = ["-c", "64", "--chunks", "4"]


def write_model(path: Path, kind: type, noise: float) -> None:
    """llama.cpp gets F32, in which it does not round its inputs. F16 holds the same values."""
    writer = gguf.GGUFWriter(path, "qwen3moe")
    for key, size in {
        "context_length": 256,
        "embedding_length": WIDTH,
        "block_count": 2,
        "feed_forward_length": INNER,
        "expert_feed_forward_length": INNER,
        "expert_count": EXPERTS,
        "expert_used_count": 2,
        "attention.head_count": 2,
        "attention.head_count_kv": 1,
    }.items():
        writer.add_uint32(f"qwen3moe.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_scores([0.0] * len(TOKENS))
    writer.add_token_types([2, 3, 3, 6] + [1] * (len(TOKENS) - 4))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    layer = {
        "attn_norm": [WIDTH],
        "attn_q": [WIDTH, WIDTH],
        "attn_k": [WIDTH // 2, WIDTH],
        "attn_v": [WIDTH // 2, WIDTH],
        "attn_q_norm": [WIDTH // 2],
        "attn_k_norm": [WIDTH // 2],
        "attn_output": [WIDTH, WIDTH],
        "ffn_norm": [WIDTH],
        "ffn_gate_inp": [EXPERTS, WIDTH],
        "ffn_gate_exps": [EXPERTS, INNER, WIDTH],
        "ffn_up_exps": [EXPERTS, INNER, WIDTH],
        "ffn_down_exps": [EXPERTS, WIDTH, INNER],
    }
    shapes = {"token_embd": [len(TOKENS), WIDTH], "output_norm": [WIDTH], "output": [len(TOKENS), WIDTH]}
    shapes |= {f"blk.{index}.{name}": shape for index in range(2) for name, shape in layer.items()}
    for name, shape in shapes.items():
        values = weights(f"{name}.weight", shape) + noise * (name == "output") * weights("noise", shape)
        writer.add_tensor(f"{name}.weight", values.astype(kind if len(shape) > 1 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_inputs() -> None:
    draw = random.Random(1)

    def words(most: int) -> str:
        return " ".join(draw.choices(WORDS, k=draw.randint(1, most)))

    def text(value: str) -> bytes:
        return struct.pack("<I", len(value)) + value.encode()

    (DATA / "text.txt").write_text("".join(f"{words(12)}.\n" for _ in range(24)))
    lines = [[words(6), str(draw.randrange(4)), *(f"{words(4)}." for _ in range(4))] for _ in range(TASKS)]
    (DATA / "hellaswag.txt").write_text("".join(f"{line}\n" for task in lines for line in task))
    with (DATA / "winogrande.csv").open("w") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(["", "sentence", "option1", "option2", "answer"])
        for index in range(TASKS):
            sentence = f"{words(3)}{',' * (index % 2)} {words(2)} _ {words(3)} mill."
            rows.writerow(
                [index, sentence, *draw.sample(["ox", "herd", "river", "grass"], 2), draw.randint(1, 2)]
            )
        # Without a blank line, llama.cpp drops the last row.
        file.write("\n")
    tasks = []
    for _ in range(TASKS):
        count = draw.randint(2, 4)
        right, answers = draw.randrange(count), b"".join(text(f"{words(3)}.") for _ in range(count))
        labels = struct.pack(f"<{count}i", *(index == right for index in range(count)))
        tasks.append(text(words(6)) + struct.pack("<I", count) + answers + labels + struct.pack("<I", 0))
    offsets = [4 + 4 * TASKS + sum(map(len, tasks[:index])) for index in range(TASKS)]
    (DATA / "choices.bin").write_bytes(struct.pack(f"<{TASKS + 1}I", TASKS, *offsets) + b"".join(tasks))


def record(tools: Path, base: Path, other: Path) -> dict[str, Any]:
    def run(tool: str, model: Path, *options: str, until: str = "") -> str:
        command = [str(tools / f"llama-{tool}"), "-m", str(model), "-t", "1", "-fa", "off", *options]
        # The tools may exit before their logger has written its last lines.
        for _ in range(50):
            done = subprocess.run(
                command, cwd=DATA, capture_output=True, text=True, errors="replace", check=True
            )
            if until in (output := done.stdout + done.stderr):
                return output
        raise SystemExit(f"{command} never prints {until!r}")

    def numbers(text: str) -> list[float]:
        return [float(number) for number in re.findall(r"-?\d+\.?\d*", text)]

    def rows(kind: str, file: list[str], count: int) -> list[list[float]]:
        output = run(
            "perplexity", base, f"--{kind}", *file, f"--{kind}-tasks", str(count), until=f"\n{count}\t"
        )
        return [numbers(row) for row in re.findall(r"^\d+\t(.*)", output, re.MULTILINE)]

    for output, form in [("imatrix.gguf", "gguf"), ("imatrix.dat", "dat")]:
        run(
            "imatrix",
            base,
            "-f",
            "text.txt",
            *CHUNKS,
            "--process-output",
            "-o",
            output,
            "--output-format",
            form,
        )
    saved = [*CHUNKS, "--kl-divergence-base", "logits.bin"]
    measured = run("perplexity", base, "-f", "text.txt", *saved, until="Final estimate")
    compared = run("perplexity", other, *saved, "--kl-divergence", until="Same top p:")
    figures = re.findall(r"^(.*(?:PPL|KLD|Δp|top p).*): +(-?\d.*)", compared, re.MULTILINE)
    expected: dict[str, Any] = {
        "perplexity": numbers(re.findall("Final estimate(.*)", measured)[0]),
        "divergence": {label: numbers(figure) for label, figure in figures},
    }
    for kind, file in [
        ("hellaswag", ["-f", "hellaswag.txt"]),
        ("winogrande", ["-f", "winogrande.csv"]),
        ("multiple-choice", ["-bf", "choices.bin"]),
    ]:
        expected[kind] = {count: rows(kind, file, count) for count in [TASKS - 1, TASKS]}
    return expected


def main() -> None:
    DATA.mkdir(parents=True, exist_ok=True)
    write_inputs()
    with tempfile.TemporaryDirectory() as name:
        base, other = Path(name) / "base.gguf", Path(name) / "other.gguf"
        for path, noise in [(base, 0.0), (other, 0.25)]:
            write_model(path, np.float32, noise)
            write_model(DATA / path.name, np.float16, noise)
        expected = record(Path(sys.argv[1]).resolve(), base, other)
    (DATA / "expected.json").write_text(
        json.dumps(expected, ensure_ascii=False, separators=(",", ":")) + "\n"
    )


if __name__ == "__main__":
    main()
