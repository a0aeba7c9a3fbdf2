#!/usr/bin/env python3
"""Write crates/text/tests/fixtures: tiny tokenizers, and what the reference libraries make of them.

Usage: text_fixtures.py      (needs: transformers sentencepiece protobuf)
"""

import io
import json
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
from sentencepiece import sentencepiece_model_pb2
from text_files import OUT, write_json
from tokenizers import pre_tokenizers
from transformers import BertTokenizer, GemmaTokenizer, LlamaTokenizer, Qwen2Tokenizer, T5Tokenizer

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CORPUS = [
    "The ox walks the other road, and the herder follows the ox there.",
    "She's counted 1234 oxen in 12 herds; they'll rest at the café.",
    "    if herd:\n        return the_ox\n\n",
    "Вол идёт, вол идёт. 牛が歩く、牛が歩く。",
]
TEXTS = [*CORPUS, "", " ", "   the  ox ", "\tTHE HERDER'S 123456 oxen\r\n", "🐂 naïve вол\x00", "thethethe"]
TEXTS += ["cafe\u0301 ﬁrst ｏｘ", "the\n\n\nox\u00a0  walks", "o" * 101 + " ox-herd\u200b"]


def sentencepiece_ids() -> list[list[int]]:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=380,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    (OUT / "sentencepiece.model").write_bytes(model.getvalue())
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "tokenizer.model").write_bytes(model.getvalue())
        converted = LlamaTokenizer.from_pretrained(folder, add_bos_token=True).backend_tokenizer
        write_json("byte_fallback.json", json.loads(converted.to_str()))
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.encode(text, add_bos=True) for text in TEXTS]


def byte_level_ids() -> list[list[int]]:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(LLAMA3), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=340,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|begin|>", "<|im_start|>", "<|im_end|>", "<stop>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<|begin|> $A", special_tokens=[("<|begin|>", 0)]
    )
    write_json("byte_level.json", json.loads(tokenizer.to_str()))
    return [tokenizer.encode(text).ids for text in TEXTS]


def saved(name: str, tokenizer: Any) -> list[list[int]]:
    """Writes a transformers tokenizer's `tokenizer.json`, and returns its ids."""
    write_json(f"{name}.json", json.loads(tokenizer.backend_tokenizer.to_str()))
    return [tokenizer(text).input_ids for text in TEXTS]


def bpe_of(name: str) -> dict[str, Any]:
    model = json.loads((OUT / name).read_text())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def unigram_ids() -> list[list[int]]:
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder) / "rules.tsv"
        rules.write_text("9\t20\nA\t20\nD\t20\nA0\t20\n65 301\tE9\nFB01\t66 69\nFF4F\t6F\n200B\t\n")
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_prefix=f"{folder}/spiece",
            vocab_size=70,
            hard_vocab_limit=False,
            normalization_rule_tsv=rules,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
            minloglevel=2,
        )
        model = sentencepiece_model_pb2.ModelProto.FromString((Path(folder) / "spiece.model").read_bytes())
        ids = saved("unigram", T5Tokenizer.from_pretrained(folder, extra_ids=0))
    # These name the temporary folder.
    model.trainer_spec.ClearField("model_prefix")
    model.normalizer_spec.ClearField("normalization_rule_tsv")
    (OUT / "unigram.model").write_bytes(model.SerializeToString())
    return ids


def wordpiece_ids() -> dict[str, Any]:
    letters = [*"abcdefghilmnorstuwxy1234волидет"]
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "the",
        "ox",
        "herd",
        "walk",
        "##er",
        "##en",
        "##the",
    ]
    words += [*letters, *(f"##{letter}" for letter in letters), *".,'-牛歩"]
    tokenizer = BertTokenizer(vocab={word: id for id, word in enumerate(words)})
    pair = tokenizer("The ox", "walks.")
    second = pair.token_type_ids.index(1)
    return {"wordpiece": saved("wordpiece", tokenizer), "wordpiece_pair": [pair.input_ids, second]}


def all_ids() -> dict[str, Any]:
    ids = {"texts": TEXTS, "sentencepiece": sentencepiece_ids(), "byte_level": byte_level_ids()}
    roles = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<unk>", "mask_token": "<unk>"}
    gemma = bpe_of("byte_fallback.json")
    ids["joined_lines"] = saved("joined_lines", GemmaTokenizer(**gemma, **roles, add_bos_token=True))
    # Gemma joins line feeds only to each other.
    gemma["merges"] = [pair for pair in gemma["merges"] if "\n" not in "".join(pair) or pair == ("\n", "\n")]
    ids["gemma"] = saved("gemma", GemmaTokenizer(**gemma, **roles, add_bos_token=True))
    ids["qwen"] = saved("qwen", Qwen2Tokenizer(**bpe_of("byte_level.json")))
    return {**ids, "unigram": unigram_ids(), **wordpiece_ids()}


if __name__ == "__main__":
    write_json("ids.json", all_ids())
