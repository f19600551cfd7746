"""On the PYTHONPATH of a processor, this lets a test hold up its event loop while gRPC's own threads run on."""

import signal
import time

signal.signal(signal.SIGUSR1, lambda *_: time.sleep(7))  # Longer than Envoy waits for a ping.
signal.signal(signal.SIGUSR2, lambda *_: time.sleep(0.1))
