#!/usr/bin/env python3
"""Time `oxherd embed` beside llama.cpp on 1,000 sentences of mixed length, and compare their vectors.

Usage: embedding_speed.py OXHERD MODEL.gguf      (needs: llama-cpp-python numpy)

The sentences are Python's reference manual. Oxherd's time is the whole command's. llama.cpp's leaves out
loading, and is the best of several batch sizes, with and without flash attention.
"""

import os
import pydoc_data.topics
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import llama_cpp as ll
import numpy as np
from seeded_weights import Floats
from vocabularies import SILENCE, Peer


def theirs(path: Path, sentences: list[str], size: int, flash: bool) -> tuple[float, Floats]:
    ll.llama_log_set(SILENCE, None)
    model, peer = ll.llama_model_load_from_file(bytes(path), ll.llama_model_default_params()), Peer(path)
    params = ll.llama_context_default_params()
    params.n_ctx = params.n_batch = params.n_ubatch = size
    params.n_threads = params.n_threads_batch = len(os.sched_getaffinity(0))
    params.n_seq_max, params.kv_unified, params.flash_attn_type = 64, True, int(flash)
    params.embeddings, params.pooling_type = True, ll.LLAMA_POOLING_TYPE_MEAN
    context, batch = ll.llama_init_from_model(model, params), ll.llama_batch_init(size, 0, 1)
    start = time.perf_counter()
    waiting = [peer.encode(sentence.encode(), True) for sentence in reversed(sentences)]
    seconds, vectors = time.perf_counter() - start, []
    while waiting:
        batch.n_tokens = count = 0
        while waiting and count < 64 and batch.n_tokens + len(waiting[-1]) <= size:
            for place, token in enumerate(waiting.pop()):
                row = batch.n_tokens
                batch.token[row], batch.pos[row], batch.logits[row] = token, place, True
                batch.n_seq_id[row], batch.seq_id[row][0], batch.n_tokens = 1, count, row + 1
            count += 1
        start = time.perf_counter()
        if ll.llama_encode(context, batch):
            raise SystemExit("llama.cpp cannot run the batch")
        found = [ll.llama_get_embeddings_seq(context, index) for index in range(count)]
        seconds += time.perf_counter() - start
        vectors += [np.ctypeslib.as_array(vector, (ll.llama_model_n_embd(model),)).copy() for vector in found]
    return seconds, np.stack(vectors)


def main(oxherd: str, model: str) -> None:
    text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    sentences = [it for it in re.split(r"(?<=[.:]) (?=[A-Z])", text) if len(it) < 400 and it.isprintable()][
        :1000
    ]
    with tempfile.TemporaryDirectory() as folder:
        lines, output, times = Path(folder, "sentences"), Path(folder, "vectors.npy"), []
        lines.write_text("\n".join(sentences))
        for _ in range(3):
            start = time.perf_counter()
            subprocess.run(
                [oxherd, "embed", "-m", model, "--pooling", "mean", "-f", lines, "-o", output], check=True
            )
            times.append(time.perf_counter() - start)
        ours = np.load(output)
    runs = [theirs(Path(model), sentences, size, flash) for size in (256, 512) for flash in (False, True)]
    seconds, vectors = min(runs, key=lambda run: run[0])
    cosines = (ours * vectors).sum(axis=1) / np.linalg.norm(vectors, axis=1)
    print(f"Oxherd {min(times):.2f} s, llama.cpp {seconds:.2f} s, ratio {seconds / min(times):.2f}")
    print(f"median cosine {np.median(cosines):.6f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
