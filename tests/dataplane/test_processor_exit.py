"""The processor always ends on SIGTERM."""

import sys

from rigs.processes import free_port, running

# The real link to the control plane, whose connection breaks at the very moment when it is cancelled.
_PROCESSOR = """
import asyncio, sys
from inferenceguard_filters.processor import control
from inferenceguard_operator.cli import main

breaks = [ConnectionResetError()]

async def receive(*_):
    print("connected", flush=True)
    try:
        await asyncio.Event().wait()
    finally:
        if breaks:
            raise breaks.pop()

assert control._receive_policies
control._receive_policies = receive
sys.exit(main())
"""


def test_it_ends_when_its_control_plane_stops_at_the_same_moment(tmp_path):
    flags = [f"--{flag}=127.0.0.1:{free_port()}" for flag in ("control-plane", "listen", "metrics")]
    with running([sys.executable, "-c", _PROCESSOR, "processor", *flags], tmp_path / "log") as processor:
        processor.wait_until(lambda: "connected" in processor.output(), "the link to the control plane")
        processor.process.terminate()
        assert processor.process.wait(30) == 0
