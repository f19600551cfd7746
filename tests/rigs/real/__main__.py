"""Starts an engine and keeps it running, so that many test runs can share one start."""

import contextlib
import signal
import sys

from rigs.real import ENGINES, FLEETS, started, variable

engine = " ".join(sys.argv[1:])
if engine not in (*ENGINES, *FLEETS):
    sys.exit(f"Name one engine to start: {', '.join((*ENGINES, *FLEETS))}.")
signal.signal(signal.SIGTERM, signal.default_int_handler)
with contextlib.suppress(KeyboardInterrupt), started(engine) as urls:
    print(f"export {variable(engine)}={','.join(urls)}", flush=True)
    signal.pause()
