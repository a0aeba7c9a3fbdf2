"""Records llama.cpp's logits from the draft heads that crates/convert/tests/heads.rs makes up.

OXHERD_KEEP=FOLDER cargo test -p oxherd-convert heads
python scripts/heads_fixture.py FOLDER          (needs: pip install numpy llama-cpp-python)
"""

import ctypes
import sys
from pathlib import Path
from typing import Any

import llama_cpp as ll
import numpy as np
from seeded_weights import CRATES, Floats, save, summary

PROMPT = [(7 * place * place + 3 * place + 1) % 53 for place in range(63)]
FED = [5, 17, 40]


def context(path: Path, other: Any = None) -> Any:
    options, params = ll.llama_model_default_params(), ll.llama_context_default_params()
    options.load_mtp = True
    params.n_ctx, params.flash_attn_type = 256, 0
    params.type_k = params.type_v = ll.GGML_TYPE_F32
    if other:
        params.ctx_type, params.ctx_other = ll.LLAMA_CONTEXT_TYPE_MTP, other
    made = ll.llama_init_from_model(ll.llama_model_load_from_file(str(path).encode(), options), params)
    ll.llama_set_embeddings_nextn(made, True, bool(other))
    return made


def step(ctx: Any, token: int, place: int, state: Floats | None = None) -> tuple[Floats, Floats]:
    """One row's logits, and the state that it hands on."""
    model, batch = ll.llama_get_model(ctx), ll.llama_batch_ext_init(ctx)
    row = ll.llama_batch_ext_add_token(batch, 0, token)
    ll.llama_batch_ext_set_pos(batch, row, (ctypes.c_int32 * 4)(*[place] * 4))
    ll.llama_batch_ext_set_output_logits(batch, row, True)
    if state is not None:
        floats = state.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        ll.llama_batch_ext_set_embd_state(batch, row, ll.llama_embd(floats, 1, state.size))
    if ll.llama_process(ctx, ll.LLAMA_PROCESS_TYPE_DECODE, batch):
        raise SystemExit("llama.cpp cannot run the row")
    vocabulary = ll.llama_vocab_n_tokens(ll.llama_model_get_vocab(model))
    logits = np.ctypeslib.as_array(ll.llama_get_logits_ith(ctx, row), (vocabulary,))
    carried = np.ctypeslib.as_array(
        ll.llama_get_embeddings_nextn_ith(ctx, row), (ll.llama_model_n_embd_out(model),)
    )
    return logits.copy(), carried.copy()


def guesses(path: Path) -> Floats:
    target = context(path)
    head, has_cache = context(path.with_suffix(".head.gguf"), target), path.stem != "gemma4"
    state = np.zeros(ll.llama_model_n_embd_out(ll.llama_get_model(target)), np.float32)
    for place, token in enumerate(PROMPT):
        if has_cache:
            step(head, token, place, state)
        _, state = step(target, token, place)
    rows = []
    for index, token in enumerate(FED):
        logits, state = step(head, token, len(PROMPT) + index * has_cache, state)
        rows.append(logits)
    return np.stack(rows)


def main() -> None:
    ll.llama_backend_init()
    paths = sorted(path for path in Path(sys.argv[1], "heads").glob("*.gguf") if ".head" not in path.suffixes)
    cases = [
        {"name": path.stem, "prompt": PROMPT, "fed": FED, "expected": summary(guesses(path))}
        for path in paths
    ]
    save(CRATES / "convert/tests/heads.jsonl", cases)


if __name__ == "__main__":
    main()
