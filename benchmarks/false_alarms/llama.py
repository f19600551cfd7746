"""Splits text as Llama 3 would stream it."""

import base64
import codecs
import functools
import subprocess
import sys

import tiktoken

from rigs.cache import cached

_PACKAGE = "llama-models==0.3.0"
"""Installed only for its vocabulary."""
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def tokens(text):
    """A token that ends inside a character waits for the rest."""
    encoding, decoder = _encoding(), codecs.getincrementaldecoder("utf-8")("replace")
    pieces = map(decoder.decode, encoding.decode_tokens_bytes(encoding.encode_ordinary(text)))
    return [piece for piece in pieces if piece]


@functools.cache
def _encoding():
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", _PACKAGE, "--target"]
    folder = cached("llama-models/1", lambda folder: subprocess.run([*command, folder], check=True))
    lines = (folder / "llama_models/llama3/tokenizer.model").read_bytes().splitlines()
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}
    return tiktoken.Encoding("llama3", pat_str=_WORDS, mergeable_ranks=ranks, special_tokens={})
