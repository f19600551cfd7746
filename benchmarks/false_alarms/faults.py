"""Bad answers, made by spoiling real text with tokens drawn from Llama 3's vocabulary."""

import base64

from false_alarms.corpus import packages
from rigs.wires import Said

BUDGET = 512


def vocabulary():
    lines = (packages() / "llama_models/llama3/tokenizer.model").read_bytes().splitlines()
    return [base64.b64decode(line.split()[0]).decode(errors="replace") for line in lines]


def spoiled(text, words, chance):
    """One answer of each kind. `text` is a good answer's tokens."""
    start = text[:100]
    return {
        "one token from the start": _until_the_limit([], [chance.choice(words)]),
        "2 to 4 tokens from the start": _until_the_limit([], chance.sample(words, chance.randint(2, 4))),
        "one token, in reasoning": Said(finish="length", reasoning=[chance.choice(words)] * BUDGET),
        "token 0 from mid-answer": _until_the_limit(start, [words[0]]),
        "any token from mid-answer": _until_the_limit(start, [chance.choice(words)]),
        "a passage from mid-answer": _until_the_limit(start, start[-chance.randint(8, 40) :]),
        "random tokens": Said(chance.choices(words, k=BUDGET), "length"),
    }, len(start)


def _until_the_limit(start, unit):
    return Said((start + unit * BUDGET)[:BUDGET], "length")
