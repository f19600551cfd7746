"""Counts the tokens of text, and remembers the pieces, so that a conversation's next turn costs only its new text."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import fastokens
from tokenizers import Tokenizer

from inferenceguard_filters.counting.vocabulary import Vocabulary

_PIECES_PER_GENERATION = 100_000
_REFERENCE_LOAD_SECONDS = 0.2
_REFERENCE_SECONDS_PER_CHAR = 5e-7

Expect = Callable[[float], None]
"""Is told beforehand about how long a slow step will take. It may raise, to give the count up."""


class Encoder:
    def __init__(self, vocabulary: Vocabulary, boundaries: Iterable[str] = (), expect: Expect = lambda _: None) -> None:
        """`boundaries` are those of the vocabulary's that are worth looking for."""
        self._backend, self._expect = vocabulary.backend, expect
        self._fast = fastokens.Tokenizer.from_json_str(vocabulary.backend) if vocabulary.fast else None
        self._boundary = re.compile("|".join(map(re.escape, boundaries)) or r"\A")
        # Pieces are known by a 64-bit hash, which Python keys at random, so no prompt is kept.
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}
        self.count("warm")

    def count(self, text: str) -> int:
        """Without special tokens. Raises UnicodeError for half a surrogate pair, which no tokenizer takes."""
        return sum(map(self._remembered, self.pieces(text)))

    def pieces(self, text: str) -> Iterator[str]:
        """Each has the same tokens alone as it has in the text."""
        cuts = [0, *(found.start() for found in self._boundary.finditer(text)), len(text)]
        return (text[start:end] for start, end in itertools.pairwise(cuts))

    def _remembered(self, piece: str) -> int:
        key = hash(piece if piece.isascii() else piece.encode())
        tokens = self._recent.get(key)
        if tokens is None:
            tokens = self._older.get(key) or self._encode(piece)
            if len(self._recent) >= _PIECES_PER_GENERATION:
                self._older, self._recent = self._recent, {}
            self._recent[key] = tokens
        return tokens

    def _encode(self, piece: str) -> int:
        if self._fast:
            try:
                return len(self._fast.encode(piece))
            except (ValueError, RuntimeError):  # Its regular expressions have limits that the reference's lack.
                pass
        self._expect(_REFERENCE_SECONDS_PER_CHAR * len(piece))
        return len(self._reference.encode_batch_fast([piece], add_special_tokens=False)[0])

    @functools.cached_property
    def _reference(self) -> Any:
        self._expect(_REFERENCE_LOAD_SECONDS)
        return Tokenizer.from_str(self._backend)
