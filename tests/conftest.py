import os
from pathlib import Path

import pytest

from rigs.cache import cache_root

pytest.register_assert_rewrite("rigs.cases", "rigs.old_requests")


@pytest.fixture(scope="session", autouse=True)
def _quick_start(tmp_path_factory):
    """See rigs/quick_start. What it keeps lasts for one run, so a change to the loader is always tested."""
    folder = Path(__file__).parent / "rigs/quick_start"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        patch.setenv("INFERENCEGUARD_TEST_LOADS", str(tmp_path_factory.mktemp("loads")))
        patch.setenv("INFERENCEGUARD_TEST_TOKENIZERS", str(cache_root()))
        yield
