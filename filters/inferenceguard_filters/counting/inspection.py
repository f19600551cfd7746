"""What can be proved of a tokenizer from its description, and whether the fast one agrees with it."""

import random
from typing import Any

import fastokens

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.counting.vocabulary import Expansion

_SPLITTERS = ("Split", "Digits", "Punctuation", "Whitespace", "WhitespaceSplit")
_NFC_GROWTH = 3  # Unicode's own bound for UTF-8.
_SAMPLES = (
    *("The tide's turning, I'LL say.", "def f(x):\n    return x**2\n", '{"a": [1.5, null]}', "1234567", "x" * 70),
    *(" ", "   ", "\n", "\n\n", "\r\n", "\t", " \n ", "\u00a0", "\u2028", "\u3000", "\ufeff", "\x00\x04\x1b", "\x85"),
    *("東京の天気は？", "한국어", "Привет", "مرحبا ١٢٣", "नमस्ते", "ไทย", "caf\u00e9 cafe\u0301 \ufb01", "İ ǅ ² Ⅷ"),
    *("👩\u200d👩\u200d👧", "\U0010fffd", "\U00030000", "▁", "!!!", "-" * 40, "<|", "'s", "camelCaseWord"),
)


def expansion_of(description: Json, added: int) -> Expansion | None:
    """None unless every step is known to yield at most a token for each byte."""
    model = description["model"]
    normalizers = _steps(description.get("normalizer"), "normalizers")
    splitters = _steps(description.get("pre_tokenizer"), "pretokenizers")
    if model.get("type") != "BPE" or model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        return None
    # A step may put one space before each stretch of text. All stretches but the first follow an added token,
    # which pays for the space by being one token for two bytes or more.
    prefixes = sum(
        step["type"] in ("Prepend", "Metaspace") or bool(step.get("add_prefix_space"))
        for step in normalizers + splitters
    )
    if prefixes > 1 or (prefixes and (len(splitters) > 1 or _has_one_byte_token(description))):
        return None
    byte_levels = sum(step["type"] == "ByteLevel" for step in splitters)
    # Under ByteLevel, a space that became "▁" would be three bytes.
    spaces = {" "} if byte_levels else {space for space in (" ", "▁") if space in model["vocab"]}
    if byte_levels > 1 or not all(_adds_nothing(step, spaces) for step in normalizers + splitters):
        return None
    return Expansion(_NFC_GROWTH if any(step["type"] == "NFC" for step in normalizers) else 1, added + prefixes)


def _steps(step: Json | None, key: str) -> list[Json]:
    if step is None:
        return []
    return [inner for item in step[key] for inner in _steps(item, key)] if step["type"] == "Sequence" else [step]


def _has_one_byte_token(description: Json) -> bool:
    return any(len(token["content"].encode()) < 2 for token in description["added_tokens"])


def _adds_nothing(step: Json, spaces: set[str]) -> bool:
    match step["type"]:
        case "Replace":
            return step["pattern"] == {"String": " "} and step["content"] in spaces
        case "Prepend":
            return step["prepend"] in spaces
        case "Metaspace":
            return step["replacement"] in spaces
        case "ByteLevel":
            return "add_prefix_space" in step  # The normalizer of this name has no options, and is not covered.
    return step["type"] in ("NFC", *_SPLITTERS)


def boundaries_of(description: Json) -> tuple[str, ...]:
    """The added tokens that always begin a token, whatever comes before them."""
    tokens = description["added_tokens"]
    contents = [token["content"] for token in tokens]
    openers = {content[0] for content in contents}
    # An added token that could begin earlier and run into one of these would hide it.
    tails = {content[at:] for content in contents for at in range(1, len(content)) if content[at] in openers}
    clinging = [token["content"] for token in tokens if token["lstrip"] or token["single_word"]]
    return tuple(
        content
        for token, content in zip(tokens, contents, strict=True)
        if not token["normalized"] and content[0] in "<["
        if not any(other.startswith(content) or content.startswith(other) for other in (*tails, *clinging))
    )


def fast_agrees(backend: str, reference: Any, description: Json) -> bool:
    rng = random.Random(0)
    pieces = [*_SAMPLES, *(token["content"] for token in description["added_tokens"][:12])]
    texts = pieces + ["".join(rng.choices(pieces, k=rng.randint(2, 8))) for _ in range(400)]
    try:
        fast = fastokens.Tokenizer.from_json_str(backend)
        answers = {text: ids for text in texts if (ids := _ids(fast, text)) is not None}
        same = all(ids == reference.encode(text, add_special_tokens=False).ids for text, ids in answers.items())
        return same and len(answers) > len(texts) / 2
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # A panic in Rust is not an Exception.
        return False


def _ids(fast: Any, text: str) -> Any:
    try:
        return fast.encode(text).ids
    except ValueError:  # Refusing is no disagreement: the reference counts such text.
        return None
