"""The stand-in engine as a pod's program: `python engine_pod.py healthy|empty`, beside engine.py.

A stream that asks for "count" counts upwards until some request says "stop".
"""

import itertools
import signal
import sys
import threading

from engine import Engine, chunk, empty, healthy, stream_reply

_stops = []


def _counting():
    stop = threading.Event()
    _stops.append(stop)
    for number in itertools.count():
        yield chunk({"content": f" {number}"})
        if stop.wait(0.2):
            break
    yield from (chunk({}, "stop"), b"data: [DONE]\n\n")


def _scripted(request):
    said = request.json["messages"][0]["content"]
    while said == "stop" and _stops:
        _stops.pop().set()
    return stream_reply(_counting()) if said == "count" else healthy(request)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    card = {"id": "tides", "root": "/tokenizers", "max_model_len": 4096}
    Engine(_scripted if sys.argv[1] == "healthy" else empty, ("0.0.0.0", 8000), [card]).serve_forever()
