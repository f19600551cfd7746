"""Where to cut a very long run of letters, digits or anything else, such as DNA or one letter over and over.

A tokenizer takes such a run for one word, and the time and memory that a word takes grow faster than its length.
"""

from collections.abc import Iterator

import regex  # type: ignore[import-untyped]

BLOCK_CHARS = 16 << 10
SECONDS_PER_CHAR = 1.5e-7
_RUN = regex.compile(r"[\p{L}\p{M}]++|\p{N}++|[^\p{L}\p{N}]++")


def cuts_in(text: str) -> Iterator[int]:
    """The offsets between two blocks that are each all one run. Usual text is ruled out by a word in each block."""
    after_run = False
    for start in range(0, len(text) - BLOCK_CHARS + 1, BLOCK_CHARS):
        is_run = _RUN.fullmatch(text, start, start + BLOCK_CHARS) is not None
        if is_run and after_run:
            yield start
        after_run = is_run
