"""On the PYTHONPATH of a processor, this takes its load from files that `rigs.pressure` makes, and not from a clock."""

import os
import sys
from pathlib import Path

if "processor" in sys.orig_argv:
    from inferenceguard_filters.attempts import batching
    from inferenceguard_filters.attempts.load import Load

    _folder = Path(os.environ["INFERENCEGUARD_TEST_PRESSURE"])
    Load.is_filling = property(lambda _: (_folder / "filling").exists())
    Load.is_shedding = property(lambda _: (_folder / "shedding").exists())
    Load.sheds = lambda load, metered: load.is_shedding
    batching.MAX_WAIT_SECONDS = float(os.environ.get("INFERENCEGUARD_TEST_WAIT_SECONDS", batching.MAX_WAIT_SECONDS))
