"""Starts an engine and keeps it running, so that many test runs can share one start."""

import contextlib
import signal
import sys

from rigs.real import ENGINES, started, variable

engine = " ".join(sys.argv[1:])
if engine not in ENGINES:
    sys.exit(f"Name one engine to start: {', '.join(ENGINES)}.")
signal.signal(signal.SIGTERM, signal.default_int_handler)
with contextlib.suppress(KeyboardInterrupt), started(engine) as urls:
    print(f"export {variable(engine)}={','.join(urls)}", flush=True)
    signal.pause()
