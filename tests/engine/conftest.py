"""An engine takes minutes to start, so each is started when a test first asks for it, and kept to the end."""

import contextlib
import functools

import pytest

from rigs.real import started
from rigs.real.guard import discovering_gateway

_START_AND_TEST_SECONDS = 3600


def pytest_collection_modifyitems(items):
    """scripts/test-engines gives each group a process, so an engine starts once and long waits pass side by side."""
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        if group := "-".join(sorted(marks & {"vllm", "sglang", "minutes"})):
            item.add_marker(pytest.mark.timeout(_START_AND_TEST_SECONDS))
        item.add_marker(pytest.mark.xdist_group(group or "quick"))
    # A vLLM replica that has been killed does not come back, so that test goes last.
    items.sort(key=lambda item: item.name == "test_scene[vllm-killed]")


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
