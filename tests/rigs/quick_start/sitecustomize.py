"""Lets the tests' counting processes share one real load of the test tokenizer.

Importing transformers takes half the time that a gateway needs to start, and the tests start over a hundred. Python
runs this file at start-up, because tests/conftest.py puts its folder on PYTHONPATH. Other tokenizers load as usual.
"""

import importlib
import os
import pickle
import sys
import types
from pathlib import Path

_LOADER = "inferenceguard_filters.counting.loader"


def _load(tokenizer, as_file):
    kept = Path(os.environ["INFERENCEGUARD_TEST_LOADS"], f"as-file-{as_file}")
    is_shared = Path(tokenizer).is_relative_to(os.environ["INFERENCEGUARD_TEST_TOKENIZERS"])
    if is_shared and kept.exists() and (loaded := pickle.loads(kept.read_bytes()))[0] == tokenizer:
        return loaded[1]
    del sys.modules[_LOADER]
    vocabulary = importlib.import_module(_LOADER).load(tokenizer, as_file)
    if is_shared:
        draft = kept.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps((tokenizer, vocabulary)))
        draft.replace(kept)
    return vocabulary


if sys.orig_argv[-1] == "inferenceguard_filters.budget.worker":
    sys.modules[_LOADER] = types.SimpleNamespace(load=_load)
