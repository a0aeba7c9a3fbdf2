#!/usr/bin/env python3
"""Record which tokens llama.cpp's GBNF allows at each step of seeded walks through grammars.

Usage: grammar_fixture.py GRAMMARS_FOLDER > crates/sampling/tests/grammars.jsonl
       (needs: gguf, llama-cpp-python)

GRAMMARS_FOLDER is `grammars` under OXHERD_TEST_DATA. Only the names of its files are recorded.
"""

import ctypes
import json
import random
import sys
from pathlib import Path
from typing import Any

import llama_cpp as ll
import numpy as np
from sampling_vocabulary import CONTROLS, END, SIZE, TOKENS, load, spell

GRAMMARS = [
    'root ::= [a-z]+ "ing"',
    'root ::= "a"* "a" "g"? | ("ag" | "a" | ) "gi"+ "n"',
    'root ::= "an"{2} [01]{1,3} ("," | ";" "=" ){2,} "i"{0} ( "g"{0,2} ":" ){ 1 , 2 }',
    'root ::= "a"{1,2}{2} "g"+? "i"',
    'root ::= "(" root ")" root | "{" root "}" | ""',
    'root ::= x y x\nx ::= ("a" x | )\ny ::= | x "g" y',
    'root ::= [^a-i\\n"]{1,4} . [\\]\\[\\-] [a-] [\\x41\\u3042\\U0001F600-\\U0001F64F] "\\t\\"\\\\é" []',
    '# comment\r\nroot ::= # more\r\n "a" x-1 |\r\n "g" # end\r\n\r\nx-1 ::= "0"\r\nx-1 ::= ("1"\r\n"i")+',
    "root ::= <think> !</think>* </think> [a-n]+",
    'root ::= (<[100,273-280]> | [ag] "0")+ "1" !<[1-4000]> "n"?',
]
# Walks that chance would seldom take, by the grammar's file.
TEXTS = {
    "arithmetic.gbnf": ["a1 +(0*b)/7= (x-1)\n3=4\n"],
    "c.gbnf": ["int f(char c){/* a*b */while(c<=1){g (-c, 2);}for(int i = 0; i!=( 9 ); i = i+1){}return c;}"],
    "json.gbnf": ['{"a\\u00e9\\n": [-0.5e+12, true,\n  {"": null}, []], "b":1234567890123456}'],
}
# A token that is part of a character is left out: llama.cpp only estimates whether such a one can fit.
# So is the byte 0, which it takes for the end of a string.
WHOLE = np.array([len(token) > 1 or 0 < token[0] < 128 for token in TOKENS])


def allowed(sampler: Any, grammar: str) -> list[int]:
    data = np.zeros(SIZE, [("id", np.int32), ("logit", np.float32), ("p", np.float32)])
    data["id"] = np.arange(SIZE)
    array = ll.llama_token_data_array(data.ctypes.data_as(ll.llama_token_data_p), SIZE, -1, False)
    ll.llama_sampler_apply(sampler, ctypes.byref(array))
    # llama.cpp lets a control token pass for its name's text. Oxherd allows one only through a token rule.
    if "<think>" not in grammar:
        data["logit"][1 : len(CONTROLS)] = -np.inf
    return [int(token) for token in np.flatnonzero(WHOLE & (data["logit"] == 0))]


def walk(grammar: str, vocabulary: Any, seed: int, start: list[int]) -> dict[str, Any]:
    sampler = ll.llama_sampler_init_grammar(vocabulary, grammar.encode(), b"root")
    assert sampler, grammar
    chance = random.Random(seed)
    tokens: list[int] = []
    sums = []
    while len(tokens) < len(start) + 30 and END not in tokens:
        options = allowed(sampler, grammar)
        sums.append(sum((token + 1) ** 2 for token in options) % 9973)
        signs = [token for token in options if token < 273 and not TOKENS[token].isalnum()]
        pick = chance.choice(chance.choice([options, options, signs or options, options[:2]]))
        tokens.append(start[len(tokens)] if len(tokens) < len(start) else pick)
        ll.llama_sampler_accept(sampler, tokens[-1])
    return {"tokens": tokens, "sums": sums}


def main() -> None:
    vocabulary = load()
    cases = [("text", text, text) for text in GRAMMARS]
    cases += [("file", path.name, path.read_text()) for path in sorted(Path(sys.argv[1]).glob("*.gbnf"))]
    for key, name, grammar in cases:
        starts = [spell(text) for text in TEXTS.get(name, [])] + [[]] * 6
        walks = [walk(grammar, vocabulary, seed, start) for seed, start in enumerate(starts)]
        print(json.dumps({key: name, "walks": walks}, separators=(",", ":")))


if __name__ == "__main__":
    main()
