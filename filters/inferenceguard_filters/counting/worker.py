"""A counting process: reads pickled jobs on stdin and writes pickled results to stdout, one at a time."""

import functools
import os
import pickle
import struct
import sys

from inferenceguard_filters.counting.counter import Counter
from inferenceguard_filters.tether import die_with_parent


def main() -> None:
    die_with_parent()
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    load = functools.lru_cache(maxsize=16)(Counter)
    while header := sys.stdin.buffer.read(4):
        source, prompts = pickle.loads(sys.stdin.buffer.read(struct.unpack("!I", header)[0]))
        result: object
        try:
            counter = load(*source)
            result = [counter.count(prompt) for prompt in prompts]
        except Exception as error:
            result = str(error).partition("\n")[0] or type(error).__name__
        packed = pickle.dumps(result)
        results.write(struct.pack("!I", len(packed)) + packed)
        results.flush()


if __name__ == "__main__":
    main()
