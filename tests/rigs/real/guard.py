"""A gateway that is told nothing about the engine behind it."""

import contextlib
import json
import tempfile
from pathlib import Path

import pytest

from rigs.gateway import gateway, guard_document
from rigs.real import ENGINES

EACH_ENGINE = [pytest.param(engine, marks=getattr(pytest.mark, engine)) for engine in ENGINES]


@contextlib.contextmanager
def discovering_gateway(*replicas):
    """Its one setting turns canaries off, because they would keep an engine on a CPU busy."""
    document = guard_document()
    document["spec"] = {"backend": document["spec"]["backend"], "health": {"canaries": []}}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "guard.yaml")
        file.write_text(json.dumps(document))
        with gateway(*replicas, use_file=False, flags=("-f", file)) as running:
            yield running
            assert running.failed_open() == 0
