"""Writes transformers' outputs for the encoders."""

from typing import Any

from family_fixture import Case, Shapes, write

SIZES: dict[str, Any] = {
    "vocab_size": 53,
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "max_position_embeddings": 160,
    "layer_norm_eps": 1e-5,
}
LABELS = {"id2label": {str(index): f"label {index}" for index in range(11)}}
# RoBERTa gives its padding no position, so that id must be none of the tokens.
ROBERTA = SIZES | {"type_vocab_size": 1, "pad_token_id": 9}
POOLING = {
    "modules.json": [{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}],
    "1_Pooling/config.json": {"pooling_mode_cls_token": True},
}
T5: dict[str, Any] = {
    "vocab_size": 53,
    "d_model": 48,
    "d_kv": 10,
    "d_ff": 70,
    "num_heads": 3,
    "num_layers": 2,
    "decoder_start_token_id": 0,
}
FLAN = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
T5_SPREAD = {r"\.q\.": (0.0, 0.25), "relative_attention_bias": (0.0, 8.0)}
NOMIC_EXPERTS: dict[str, Any] = {
    "vocab_size": 53,
    "n_embd": 48,
    "n_inner": 70,
    "n_layer": 3,
    "n_head": 6,
    "n_positions": 160,
    "type_vocab_size": 1,
    "layer_norm_epsilon": 1e-5,
    "rotary_emb_base": 2000,
    "activation_function": "gelu",
    "moe_every_n_layers": 2,
    "num_experts": 5,
    "moe_top_k": 2,
}


def config(name: str, model_type: str, options: dict[str, Any]) -> dict[str, Any]:
    return {"architectures": [name], "model_type": model_type} | options


def old_names(shapes: Shapes) -> Shapes:
    def rename(name: str) -> str:
        return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    return {rename(name): shape for name, shape in shapes.items()}


def expert_shapes() -> Shapes:
    shapes = {
        "embeddings.word_embeddings.weight": [53, 48],
        "embeddings.token_type_embeddings.weight": [1, 48],
    }
    biased = {"emb_ln": [48]}
    for layer in range(3):
        prefix = f"encoder.layers.{layer}."
        parts = {"attn.Wqkv": [144, 48], "attn.out_proj": [48, 48], "norm1": [48], "norm2": [48]}
        if layer == 1:
            shapes |= {f"{prefix}mlp.experts.mlp.{name}": [5 * 70, 48] for name in ["w1", "w2"]}
            shapes |= {f"{prefix}mlp.router.layer.weight": [5, 48], f"{prefix}mlp.experts.bias": [48]}
        else:
            parts |= {"mlp.fc1": [70, 48], "mlp.fc2": [48, 70]}
        biased |= {prefix + name: shape for name, shape in parts.items()}
    for name, shape in biased.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


NOMIC_SPREAD = {r"emb_ln\.weight": (1.0, 1.0)}
CASES = [
    Case("bert", config("BertModel", "bert", SIZES), "hidden", files=POOLING, tensors=old_names),
    Case("bert-classifier", config("BertForSequenceClassification", "bert", SIZES | LABELS), "score"),
    Case(
        "xlm-roberta-classifier",
        config("XLMRobertaForSequenceClassification", "xlm-roberta", ROBERTA | LABELS),
        "score",
    ),
    Case(
        "nomic-bert",
        config("NomicBertModel", "nomic_bert", SIZES | {"rope_parameters": {"rope_theta": 2000.0}}),
        "hidden",
        spread=NOMIC_SPREAD,
    ),
    Case(
        "nomic-bert-moe",
        config("NomicBertModel", "nomic_bert", NOMIC_EXPERTS),
        "hidden",
        spread=NOMIC_SPREAD,
        tensors=expert_shapes(),
        oracle="llama.cpp",
    ),
    Case("t5", config("T5ForConditionalGeneration", "t5", T5), spread=T5_SPREAD),
    Case(
        "flan-t5",
        config("T5ForConditionalGeneration", "t5", FLAN | {"num_layers": 3, "num_decoder_layers": 2}),
        spread=T5_SPREAD,
        tensors=lambda shapes: shapes | {"lm_head.weight": [53, 48]},
    ),
    Case("t5encoder", config("T5EncoderModel", "t5", FLAN), "hidden", spread=T5_SPREAD),
]

if __name__ == "__main__":
    write("encoders", CASES)
