"""An engine takes minutes to start, so each is started when a test first asks for it, and kept to the end."""

import contextlib
import functools

import pytest

from rigs.real import started
from rigs.real.guard import discovering_gateway

_START_AND_TEST_SECONDS = 3600


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("vllm") or item.get_closest_marker("sglang"):
            item.add_marker(pytest.mark.timeout(_START_AND_TEST_SECONDS))
    # A vLLM replica that has been killed does not come back, so that test goes last.
    items.sort(key=lambda item: item.nodeid.endswith("test_scene[vllm-killed]"))


@pytest.fixture(scope="session")
def replicas():
    """`replicas("vllm")` gives the base URLs of that engine's replicas."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda engine: stack.enter_context(started(engine)))


@pytest.fixture(scope="session")
def guard(replicas):
    """`guard(url)` gives a gateway before that one replica."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda url: stack.enter_context(discovering_gateway(url)))
