"""Checks that llama.cpp gives the fixtures' outputs from the files that the family tests keep in a folder.

Usage: check_with_llama_cpp.py FOLDER [CASE...]. It records the outputs of cases whose oracle is llama.cpp.
Needs: pip install numpy llama-cpp-python
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import llama_cpp as ll
import numpy as np
from seeded_weights import CRATES, Floats, save, summary

TOLERANCE = 0.01


def step(context: Any, tokens: list[int], run: Any) -> None:
    batch = ll.llama_batch_init(len(tokens), 0, 1)
    batch.n_tokens = len(tokens)
    for place, token in enumerate(tokens):
        batch.token[place], batch.pos[place], batch.logits[place] = token, place, True
        batch.n_seq_id[place], batch.seq_id[place][0] = 1, 0
    if run(context, batch):
        raise SystemExit("llama.cpp cannot run the model")


def outputs(path: Path, case: dict[str, Any]) -> Floats:
    ll.llama_backend_init()
    model = ll.llama_model_load_from_file(str(path).encode(), ll.llama_model_default_params())
    if not model:
        raise SystemExit("llama.cpp refuses the file")
    params = ll.llama_context_default_params()
    params.n_ctx, params.n_threads, params.n_threads_batch, params.flash_attn_type = 512, 1, 1, 0
    params.type_k = params.type_v = ll.GGML_TYPE_F32
    params.embeddings = case["output"] != "logits"
    params.pooling_type = (
        ll.LLAMA_POOLING_TYPE_RANK if case["output"] == "score" else ll.LLAMA_POOLING_TYPE_NONE
    )
    context, tokens = ll.llama_init_from_model(model, params), case["tokens"]
    if ll.llama_model_has_encoder(model):
        step(context, tokens, ll.llama_encode)
        if case["output"] == "logits":
            step(context, tokens[::-1], ll.llama_decode)
    else:
        step(context, tokens, ll.llama_decode)
    if case["output"] == "score":
        found, shape = ll.llama_get_embeddings_seq(context, 0), (1, ll.llama_model_n_cls_out(model))
    elif case["output"] == "hidden":
        found, shape = ll.llama_get_embeddings(context), (len(tokens), ll.llama_model_n_embd(model))
    else:
        vocabulary = ll.llama_vocab_n_tokens(ll.llama_model_get_vocab(model))
        found, shape = ll.llama_get_logits(context), (len(tokens), vocabulary)
    return np.array(np.ctypeslib.as_array(found, shape), dtype=np.float32)


def check(path: Path) -> bool:
    family, name = path.stem.split(".", 1)
    fixture = CRATES / f"convert/tests/families/{family}.jsonl"
    cases = [json.loads(line) for line in fixture.read_text().splitlines()]
    case = next(case for case in cases if case["name"] == name)
    if case["not_in_llama_cpp"]:
        print(f"{path.stem}: skipped: {case['not_in_llama_cpp']}")
        return True
    found = outputs(path, case)
    if case["oracle"] == "llama.cpp":
        case["expected"] = summary(found)
        save(fixture, cases)
        print(f"{path.stem}: recorded")
        return True
    expected = case["expected"]
    error = np.abs(found.ravel()[:: expected["step"]] - expected["values"]).max() / expected["range"]
    print(f"{path.stem}: off by {error:.3%} of the range")
    return bool(error < TOLERANCE)


def main() -> None:
    target, names = Path(sys.argv[1]), sys.argv[2:]
    if target.is_file():
        sys.exit(not check(target))
    paths = [
        path for path in sorted(target.glob("*.gguf")) if not names or path.stem.split(".", 1)[1] in names
    ]
    failed = not paths
    for path in paths:
        # llama.cpp aborts on some files, so each gets a process of its own.
        child = subprocess.run([sys.executable, __file__, path], stderr=subprocess.PIPE, check=False)
        if child.returncode:
            failed = True
            print(
                f"{path.stem}: FAILED", *child.stderr.decode(errors="replace").splitlines()[-6:], sep="\n    "
            )
    sys.exit(failed)


if __name__ == "__main__":
    main()
