"""Other projects' controllers, which no registry has as programs. tests/controllers/README.md says how to get them."""

import os
import shutil
from pathlib import Path

SOURCES_VARIABLE = "INFERENCEGUARD_TEST_SOURCES"
_HINT = "See tests/controllers/README.md."


def controller(name: str) -> str:
    """The path of one of the README's programs."""
    found = shutil.which(name)
    assert found, f"{name} is not on PATH. {_HINT}"
    return found


def source(project: str) -> Path:
    """The checkout that a controller was built from, for its CRDs and webhooks."""
    folder = Path(os.environ.get(SOURCES_VARIABLE, ""), project)
    assert SOURCES_VARIABLE in os.environ, f"{SOURCES_VARIABLE} is not set. {_HINT}"
    assert folder.is_dir(), f"{SOURCES_VARIABLE} names a folder with no checkout called {project}. {_HINT}"
    return folder
