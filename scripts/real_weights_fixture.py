"""Writes what transformers gives on real models to crates/oxherd/tests/real_weights.jsonl.

Needs torch and transformers, and downloads five small models.
"""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

OUTPUT = Path(__file__).parent.parent / "crates/oxherd/tests/real_weights.jsonl"
TEXTS = [
    "The oxen came down from the hills at dusk.",
    "Größere Häuser kosten 1.250 € mehr, naïve café! 牛飼いは山に住んでいる。",
    "Rain fell on the valley, and the herd moved slowly towards the river. " * 6 + "Then it stopped.",
]
QUERY = "How much does an ox weigh?"
DOCUMENTS = [
    "Paris is the capital of France.",
    "A grown ox weighs between 700 and 1,300 kilograms.",
    "Oxen are cattle that are trained to pull carts and ploughs.",
    "How much does a letter cost to post?",
    "A newborn calf weighs about 40 kilograms.",
]
PROMPTS = [
    "translate English to German: The house is wonderful, and the garden is large.",
    "Answer the question. What colour is the sky on a clear day?",
    "summarize: " + "The farmer led the oxen to the field, ploughed until noon and rested. " * 12,
]


def embeddings(name: str) -> dict[str, Any]:
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in TEXTS]
    vectors = [[round(value, 5) for value in (mean / mean.norm()).tolist()] for mean in means]
    return {"model": name, "inputs": TEXTS, "expected": vectors}


def scores(name: str) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name)
    pairs = [tokenizer(QUERY, document, return_tensors="pt") for document in DOCUMENTS]
    expected = [round(model(**pair).logits.item(), 4) for pair in pairs]
    return {"model": name, "query": QUERY, "inputs": DOCUMENTS, "expected": expected}


def replies(name: str) -> dict[str, Any]:
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
    inputs = [tokenizer(prompt, return_tensors="pt") for prompt in PROMPTS]
    outputs = [model.generate(**tokens, do_sample=False, max_new_tokens=32)[0] for tokens in inputs]
    expected = [tokenizer.decode(tokens, skip_special_tokens=True) for tokens in outputs]
    return {"model": name, "inputs": PROMPTS, "expected": expected}


def continuations(name: str) -> dict[str, Any]:
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
    expected = []
    for text in TEXTS:
        inputs = tokenizer(text, return_tensors="pt")
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=32)[0, inputs.input_ids.shape[1] :]
        expected.append(tokenizer.decode(tokens, skip_special_tokens=True))
    return {"model": name, "inputs": TEXTS, "expected": expected}


def main() -> None:
    torch.set_grad_enabled(False)
    cases = [
        embeddings("sentence-transformers/all-MiniLM-L6-v2"),
        embeddings("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
        scores("cross-encoder/ms-marco-MiniLM-L6-v2"),
        replies("google/flan-t5-small"),
        continuations("openai-community/gpt2"),
    ]
    lines = [json.dumps(case, ensure_ascii=False, separators=(",", ":")) + "\n" for case in cases]
    OUTPUT.write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
