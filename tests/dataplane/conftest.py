"""These tests need Envoy. Starting a gateway takes seconds, so most share one and reconfigure it through its file."""

import pytest

from rigs.engine import Engine, healthy
from rigs.gateway import gateway


def _shared(count):
    engines = [Engine().__enter__() for _ in range(count)]
    with gateway(*engines) as running:
        running.engines, running.last_module = engines, None
        yield running
        assert running.failed_open() == 0
    for engine in engines:
        engine.__exit__()


@pytest.fixture(scope="session")
def _single():
    yield from _shared(1)


@pytest.fixture(scope="session")
def _pair():
    yield from _shared(2)


def _fresh(running, request):
    if running.last_module is not request.module:
        # Scripted token counts make a guard's own counts drift. A guard that is deleted forgets that.
        running.configure(name="other")
        running.last_module = request.module
    marker = request.node.get_closest_marker("spec")
    running.configure(marker.args[0] if marker else None)
    for engine in running.engines:
        engine.play(healthy)
    return running


@pytest.fixture
def single(_single, request):
    """A gateway before one engine. `@pytest.mark.spec({...})` sets its guard."""
    return _fresh(_single, request)


@pytest.fixture
def pair(_pair, request):
    """A gateway before two engines."""
    return _fresh(_pair, request)
