"""The processor always ends on SIGTERM."""

import subprocess
import sys

from rigs.processes import free_port, running

# The real link to the control plane, whose connection breaks at the very moment when it is cancelled.
_PROCESSOR = """
import asyncio, sys
from inferenceguard_filters.processor import control
from inferenceguard_cli.main import main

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


_SIGNALLED_EARLY = """
import signal, sys
from inferenceguard_cli.main import main

sys.addaudithook(lambda event, what: event == "import" and what[0] == "uvloop" and signal.raise_signal(signal.SIGTERM))
sys.exit(main())
"""


def test_it_handles_the_signal_while_it_starts():
    """With no handler the status would be -15 here, and process 1 of a container would not end at all."""
    command = [sys.executable, "-c", _SIGNALLED_EARLY, "processor", f"--control-plane=127.0.0.1:{free_port()}"]
    assert subprocess.run(command, timeout=60).returncode == 0
