"""A log line names an exception's type and place, and never its message, which may quote a prompt."""

import asyncio
import contextlib
import gc
import io
import json
import logging

import pytest

from inferenceguard_filters.telemetry import logs


@pytest.fixture
def written():
    root, stream = logging.getLogger(), io.StringIO()
    handlers, level = root.handlers, root.level
    root.handlers = []
    with contextlib.redirect_stderr(stream):
        logs.configure()
    yield stream.getvalue
    root.handlers, root.level = handlers, level


async def fail():
    raise ValueError("my password\nis swordfish")


async def fail_in_a_group():
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(fail())


PLACE = f"ValueError at {__file__}:{fail.__code__.co_firstlineno + 1}"


@pytest.mark.parametrize("job", [fail, fail_in_a_group])
@pytest.mark.parametrize("template", ["It failed: %s", "It failed: %r"])
async def test_a_library_that_logs_an_exception(written, job, template):
    try:
        await job()
    except Exception as error:
        logging.getLogger("library").exception(template, error)
    text = written()
    assert json.loads(text)["error"] == PLACE
    assert json.loads(text)["message"].startswith("It failed: ")
    assert "password" not in text


async def test_a_task_that_nobody_awaited(written):
    await asyncio.wait([asyncio.create_task(fail())])
    await asyncio.sleep(0)
    gc.collect()
    line = json.loads(written())
    assert (line["message"], line["error"]) == ("Task exception was never retrieved", PLACE)
