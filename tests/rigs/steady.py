"""A caller who goes on asking while a test changes something."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS


@contextmanager
def steady_requests(*urls, pause=0.1, **fields):
    """Every one must get the stand-in engine's good answer, each on a new connection. `fields` go in the request."""
    stop, outcomes = threading.Event(), Counter()

    def call():
        while not stop.wait(pause):
            for url in urls:
                seen = ask(url, question(**fields))
                is_whole = seen.status == 200 and not seen.cut
                said = seen.json["choices"][0]["message"]["content"] if is_whole else None
                outcomes[url, seen.status, seen.code, said] += 1

    with ThreadPoolExecutor(1) as pool:
        calling = pool.submit(call)
        try:
            yield
        finally:
            stop.set()
    calling.result()
    assert outcomes.keys() == {(url, 200, None, "".join(GOOD_TOKENS)) for url in urls}, outcomes
