"""Writes llama.cpp's logits for tiny models, which crates/models must match.

Needs: pip install numpy gguf llama-cpp-python==0.3.38

llama.cpp's `llama` lacks three things that ours has. For those, it runs a twin with the same arithmetic:
- sizes that differ between layers: its `deci`;
- values narrower than keys: values padded with zeros;
- rotary on part of a head: a base that gives the same speeds, and huge factors that stop the other pairs.
"""

import tempfile
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as ll
import numpy as np
from seeded_weights import CRATES, TOKENS, VOCABULARY, Floats, sample, save, weights

WIDTH, LAYERS = 48, 2
SILENCE = ll.llama_log_callback(lambda *_: None)
KEYS: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "embedding_length": WIDTH,
    "block_count": LAYERS,
    "context_length": 256,
    "feed_forward_length": 70,
    "attention.head_count": 3,
    "attention.layer_norm_rms_epsilon": 0.01,
}
FACTORS = "rope_freqs.weight"
TYPE, FACTOR = "rope.scaling.type", "rope.scaling.factor"
YARN = {TYPE: "yarn", FACTOR: 4.0, "rope.scaling.original_context_length": 64}
HEADS, KV_HEADS = "attention.head_count", "attention.head_count_kv"
KEY_WIDTH, VALUE_WIDTH = "attention.key_length", "attention.value_length"

# `optional` holds the endings of the optional tensors that the model has. The tests require that taking
# away any one key, tensor or override changes the logits, except for those listed as `inert`.
CASES: list[dict[str, Any]] = [
    {"name": "tied"},
    {"name": "everything optional", "keys": {KV_HEADS: 1}, "optional": ["output.weight", ".bias"]},
    {"name": "stacked queries, keys and values", "keys": {KV_HEADS: 1}, "optional": ["qkv.weight", ".bias"]},
    {"name": "wide heads", "keys": {KEY_WIDTH: 20, VALUE_WIDTH: 20}},
    {"name": "narrow values", "keys": {VALUE_WIDTH: 10}},
    {"name": "per-layer sizes", "keys": {HEADS: [3, 4], KV_HEADS: [1, 2], "feed_forward_length": [70, 33]}},
    {"name": "a drafting layer", "keys": {"block_count": 3, "nextn_predict_layers": 1}},
    {"name": "halves", "architecture": "qwen2"},
    {"name": "partial", "keys": {"rope.dimension_count": 8}},
    {"name": "base and factors", "keys": {"rope.freq_base": 500.0}, "optional": [FACTORS]},
    {"name": "linear by default", "keys": {FACTOR: 3.0}},
    {"name": "the old linear key", "keys": {"rope.scale_linear": 2.0}},
    {"name": "a factor of zero", "keys": {FACTOR: 0.0}, "inert": [FACTOR]},
    {"name": "no scaling", "keys": {TYPE: "none", FACTOR: 3.0}, "inert": [FACTOR]},
    {"name": "magnitude", "keys": {"rope.scaling.attn_factor": 1.2}},
    {"name": "yarn", "keys": YARN},
    {
        "name": "yarn, magnitude, factors",
        "keys": YARN | {"rope.scaling.attn_factor": 0.8},
        "optional": [FACTORS],
    },
    {"name": "--rope-freq-base", "overrides": {"freq_base": 300.0}},
    {"name": "--rope-freq-scale", "keys": {FACTOR: 2.0}, "overrides": {"freq_scale": 0.2}, "inert": [FACTOR]},
    {"name": "--rope-scaling none", "keys": YARN, "overrides": {"scaling": "none"}, "inert": list(YARN)},
    {
        "name": "--rope-scaling linear",
        "keys": {TYPE: "yarn", FACTOR: 4.0},
        "overrides": {"scaling": "linear"},
        "inert": [TYPE],
    },
    {"name": "--rope-scaling yarn", "overrides": {"scaling": "yarn", "freq_scale": 0.25}},
    {"name": "yarn that shrinks", "overrides": {"scaling": "yarn", "freq_scale": 2.0}},
    {"name": "--yarn-orig-ctx", "keys": {TYPE: "yarn", FACTOR: 4.0}, "overrides": {"yarn_orig_ctx": 16}},
    {"name": "--yarn-beta-*", "keys": YARN, "overrides": {"yarn_beta_fast": 2.0, "yarn_beta_slow": 0.2}},
    {"name": "--yarn-ext-factor", "keys": YARN, "overrides": {"yarn_ext_factor": 0.5}, "inert": [TYPE]},
    {"name": "--yarn-ext-factor on linear", "keys": {FACTOR: 4.0}, "overrides": {"yarn_ext_factor": 1.0}},
    {
        "name": "--yarn-attn-factor",
        "keys": {"rope.scaling.attn_factor": 0.8},
        "overrides": {"yarn_attn_factor": 1.5},
    },
    {
        "name": "--yarn-attn-factor under yarn",
        "keys": YARN,
        "overrides": {"yarn_attn_factor": 1.5},
        "inert": ["yarn_attn_factor"],
    },
    {
        "name": "--yarn-attn-factor with no extrapolation",
        "keys": {TYPE: "yarn", FACTOR: 4.0},
        "overrides": {"yarn_ext_factor": 0.0, "yarn_attn_factor": 1.3},
        "inert": [TYPE],
    },
    {
        "name": "overrides that mean unset",
        "keys": YARN,
        "overrides": (
            UNSET := {
                "freq_base": 0,
                "freq_scale": 0,
                "yarn_orig_ctx": 0,
                "yarn_ext_factor": -1,
                "yarn_beta_fast": -1,
            }
        ),
        "inert": list(UNSET),
    },
]


def tensors(keys: dict[str, Any], optional: tuple[str, ...]) -> dict[str, Floats]:
    """The model's tensors, with values padded to the width of keys."""
    made: dict[str, Floats] = {}

    def add(name: str, *shape: int, required: bool = True) -> None:
        if required or name.endswith(optional):
            made[name] = weights(name, shape)

    def size(key: str, layer: int) -> int:
        return int(np.broadcast_to(keys[key], LAYERS)[layer])

    head = keys.get(KEY_WIDTH, WIDTH // size(HEADS, 0))
    value = keys.get(VALUE_WIDTH, head)
    add("token_embd.weight", VOCABULARY, WIDTH)
    add("output_norm.weight", WIDTH)
    add("output.weight", VOCABULARY, WIDTH, required=False)
    add(FACTORS, head // 2, required=False)
    for layer in range(LAYERS):
        heads, inner = size(HEADS, layer), size("feed_forward_length", layer)
        kv_heads = size(KV_HEADS, layer) if KV_HEADS in keys else heads
        rows = {"attn_q": heads * head, "attn_k": kv_heads * head, "attn_v": kv_heads * value}
        if "qkv.weight" in optional:
            rows = {"attn_qkv": sum(rows.values())}
        shapes = {name: (count, WIDTH) for name, count in rows.items()}
        shapes |= {"attn_output": (WIDTH, heads * value), "ffn_down": (WIDTH, inner)}
        shapes |= {"ffn_gate": (inner, WIDTH), "ffn_up": (inner, WIDTH)}
        for name, shape in shapes.items():
            add(f"blk.{layer}.{name}.weight", *shape)
            add(f"blk.{layer}.{name}.bias", shape[0], required=False)
        add(f"blk.{layer}.attn_norm.weight", WIDTH)
        add(f"blk.{layer}.ffn_norm.weight", WIDTH)
        if value != head:
            v, out, more = f"blk.{layer}.attn_v.weight", f"blk.{layer}.attn_output.weight", (0, head - value)
            made[v] = np.pad(made[v].reshape(-1, value, WIDTH), ((0, 0), more, (0, 0))).reshape(-1, WIDTH)
            made[out] = np.pad(made[out].reshape(WIDTH, -1, value), ((0, 0), (0, 0), more)).reshape(WIDTH, -1)
    return made


def write(path: Path, case: dict[str, Any]) -> None:
    keys = KEYS | case.get("keys", {})
    made = tensors(keys, tuple(case.get("optional", [])))
    head = keys[VALUE_WIDTH] = keys.get(KEY_WIDTH, WIDTH // KEYS[HEADS])
    if turned := keys.pop("rope.dimension_count", None):
        keys["rope.freq_base"] = 10000.0 ** (head / turned)
        made[FACTORS] = np.where(np.arange(head // 2) < turned // 2, 1, 1e30).astype(np.float32)
    writer = gguf.GGUFWriter(
        path, "deci" if isinstance(keys[HEADS], list) else case.get("architecture", "llama")
    )
    writer.add_tokenizer_model("none")
    adders = {
        int: writer.add_uint32,
        float: writer.add_float32,
        str: writer.add_string,
        list: writer.add_array,
    }
    for key, value in keys.items():
        adders[type(value)](f"{writer.arch}.{key}", value)
    for name, values in made.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def logits(path: Path, overrides: dict[str, Any]) -> Floats:
    model = ll.llama_model_load_from_file(bytes(path), ll.llama_model_default_params())
    assert model, "llama.cpp refuses the file"
    params = ll.llama_context_default_params()
    # An F32 cache keeps llama.cpp's own rounding out of the expected values.
    params.n_ctx, params.flash_attn_type, params.type_k, params.type_v = 256, 0, 0, 0
    params.n_threads = params.n_threads_batch = 1
    for name, value in overrides.items():
        if name == "scaling":
            params.rope_scaling_type = ["none", "linear", "yarn"].index(value)
        else:
            field = name if name.startswith("yarn") else f"rope_{name}"
            assert hasattr(params, field), field
            setattr(params, field, value)
    context = ll.llama_init_from_model(model, params)
    batch = ll.llama_batch_init(len(TOKENS), 0, 1)
    batch.n_tokens = len(TOKENS)
    for place, token in enumerate(TOKENS):
        batch.token[place], batch.pos[place], batch.logits[place] = token, place, True
        batch.n_seq_id[place], batch.seq_id[place][0] = 1, 0
    assert ll.llama_decode(context, batch) == 0
    result: Floats = np.ctypeslib.as_array(ll.llama_get_logits(context), (len(TOKENS), VOCABULARY)).copy()
    ll.llama_batch_free(batch)
    ll.llama_free(context)
    ll.llama_model_free(model)
    return result


def main() -> None:
    ll.llama_log_set(SILENCE, None)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        for case in CASES:
            print(case["name"], flush=True)
            write(path, case)
            case["logits"] = sample(logits(path, case.get("overrides", {})))
    save(CRATES / "models/src/tests/llama_cpp.jsonl", [KEYS, *CASES])


if __name__ == "__main__":
    main()
