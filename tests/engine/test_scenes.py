"""Each real fault is caught, and each healthy answer that looks like one passes, with the engine live behind Envoy."""

import contextlib

import pytest

from rigs.real import faults
from rigs.real.guard import discovering_gateway
from rigs.real.scenes import GROUPS
from rigs.real.verdicts import assert_as_expected


def _marked(engine, name, scenes):
    """The default suite plays only the scenes' recordings."""
    marks = [getattr(pytest.mark, engine), *([pytest.mark.minutes] if engine == "ollama" else [])]
    return pytest.param(scenes, id=f"{engine}-{name}", marks=marks)


@pytest.mark.parametrize("scenes", [_marked(*key, scenes) for key, scenes in GROUPS.items()])
def test_scene(scenes, replicas, guard):
    healthy = replicas(scenes[0].engine)[-1]
    with (
        faults.replica_for(scenes[0], healthy) as replica,
        contextlib.nullcontext(guard(healthy)) if replica == healthy else discovering_gateway(replica) as running,
    ):
        for scene, seen in zip(scenes, faults.play(scenes, replica, through=running.url), strict=True):
            assert_as_expected(scene, seen)
