"""Loads NIXL's library as Python starts. Loaded after conda-forge's torch, it crashes the process."""

import ctypes
import importlib.util
from pathlib import Path

(bindings,) = Path(importlib.util.find_spec("nixl_cu12").origin).parent.glob("_bindings.*.so")
ctypes.CDLL(str(bindings))
