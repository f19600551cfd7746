"""Streams that stay open while a test changes something under them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS, chat_stream


@contextmanager
def held_streams(engine, urls, model):
    """Each has delivered output on entry. On leaving they go on, and must arrive whole."""
    go_on, begun = threading.Event(), [threading.Event() for _ in urls]
    reply, script = chat_stream([*GOOD_TOKENS[:4], lambda: go_on.wait(120), *GOOD_TOKENS[4:]]), engine.script
    engine.play(reply)
    with ThreadPoolExecutor(len(urls)) as pool:
        try:
            request = question(model=model, stream=True)
            streams = [
                pool.submit(ask, url, request, on_piece=lambda _, event=event: event.set(), timeout=120)
                for url, event in zip(urls, begun, strict=True)
            ]
            assert all(event.wait(60) for event in begun)
            engine.play(script)
            yield
            assert not any(stream.done() for stream in streams)
        finally:
            go_on.set()
    assert [(stream.result().cut, stream.result().body) for stream in streams] == [(False, reply.body)] * len(urls)
