"""Writes transformers' outputs for the recurrent family. check_with_llama_cpp.py adds RWKV's."""

from typing import Any

from family_fixture import Case, Shapes, write

WIDTH, INNER, LAYERS, VOCABULARY, HEAD = 48, 70, 5, 53, 16
SIZES: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "hidden_size": 40,
    "num_hidden_layers": 2,
    "state_size": 12,
}
# Slow decays make the state matter far back.
SPREAD = {"A_log": (-2.5, 4.0)}


def config(name: str, model_type: str, **options: Any) -> dict[str, Any]:
    return {"architectures": [name], "model_type": model_type} | options


def rwkv_shapes() -> Shapes:
    vector, square = [1, 1, WIDTH], [WIDTH, WIDTH]
    time = {f"time_maa_{blend}": vector for blend in "xwkvrg"}
    time |= {f"{name}.weight": square for name in ["receptance", "key", "value", "gate", "output"]}
    time |= {
        "time_maa_w1": [WIDTH, 5 * 32],
        "time_maa_w2": [5, 32, WIDTH],
        "time_decay": vector,
        "time_decay_w1": [WIDTH, 64],
        "time_decay_w2": [64, WIDTH],
        "time_faaaa": [WIDTH // HEAD, HEAD],
    }
    channel = {
        "time_maa_k": vector,
        "time_maa_r": vector,
        "key.weight": [INNER, WIDTH],
        "value.weight": [WIDTH, INNER],
        "receptance.weight": square,
    }
    shapes = {"rwkv.embeddings.weight": [VOCABULARY, WIDTH], "head.weight": [VOCABULARY, WIDTH]}
    norms = ["rwkv.blocks.0.pre_ln", "rwkv.ln_out"]
    for block in [f"rwkv.blocks.{layer}" for layer in range(LAYERS)]:
        shapes |= {f"{block}.attention.{name}": shape for name, shape in time.items()}
        shapes |= {f"{block}.feed_forward.{name}": shape for name, shape in channel.items()}
        norms += [f"{block}.ln1", f"{block}.ln2", f"{block}.attention.ln_x"]
    return shapes | {f"{norm}.{part}": [WIDTH] for norm in norms for part in ["weight", "bias"]}


CASES = [
    Case("mamba", config("MambaForCausalLM", "mamba", **SIZES, time_step_rank="auto"), spread=SPREAD),
    Case(
        "falcon_mamba",
        config(
            "FalconMambaForCausalLM",
            "falcon_mamba",
            **SIZES,
            time_step_rank=7,
            conv_kernel=3,
            use_conv_bias=False,
            tie_word_embeddings=False,
        ),
        spread=SPREAD,
    ),
    Case(
        "falcon_mamba_wide",
        config(
            "FalconMambaForCausalLM", "falcon_mamba", **SIZES, expand=3, use_bias=True, mixer_rms_eps=0.05
        ),
        spread=SPREAD,
        not_in_llama_cpp="it has one expansion factor, one epsilon and no biased products",
    ),
    Case(
        "mamba2",
        config("Mamba2ForCausalLM", "mamba2", **SIZES, expand=3, num_heads=6, head_dim=20, n_groups=2),
        spread=SPREAD,
    ),
    Case(
        "rwkv6",
        config(
            "Rwkv6ForCausalLM",
            "rwkv6",
            vocab_size=VOCABULARY,
            hidden_size=WIDTH,
            intermediate_size=INNER,
            num_hidden_layers=LAYERS,
            head_size=HEAD,
            layer_norm_epsilon=1e-5,
            rescale_every=2,
        ),
        spread={r"time_maa_.$": (0.5, 1.0), r"time_decay$": (-2.5, 4.0)},
        tensors=rwkv_shapes(),
        oracle="llama.cpp",
    ),
]

if __name__ == "__main__":
    write("recurrent", CASES)
