"""Usage: PYTHONPATH=tests:benchmarks python -m agreement {llama.cpp,vllm} [--rounds N] [--file FILE]

Damages a real engine in each of several ways, takes samples from it, and asks it the canaries. The samples are then
played to the real health logic on a simulated clock, as the third replica of a sound pool. It fails if a fault is
missed, or a sound replica raises an alarm.
"""

import argparse
import itertools
import json
import random
import sys
from pathlib import Path

from agreement import engines
from inferenceguard_operator.health.samples import Sample
from rigs.rollouts import Rollout

_ENGINES = {"llama.cpp": engines.llama_cpp, "vllm": engines.vllm_cpu}
_LEAST_ROUNDS = 12


def samples_of(record):
    return [Sample(**sample) for sample in record["idle"] + record["busy"]]


def rounds_to_alarm(sound, suspect):
    """How many of its samples were taken until the first warning, or None if all were played without one.

    Each replica's samples are shuffled, so that a busy one is compared with idle peers and with its own idle past.
    """

    def endless(samples, seed):
        return itertools.cycle(random.Random(seed).sample(samples, len(samples)))

    scripts = {f"a{n}": endless(sound, n).__next__ for n in (1, 2, 3)}
    rollout = Rollout(*scripts, gated=False, samples=scripts, agreement="Enforce").wait(100)
    taken, following = [], endless(suspect, 0)
    scripts["a3"] = lambda: taken.append(None) or next(following)
    while len(taken) < max(len(suspect), _LEAST_ROUNDS):
        if rollout.wait(1).warnings:
            return len(taken)
    return None


def report(records):
    """Returns whether just the faults raised an alarm."""
    sound, is_right = samples_of(records[0]), True
    passed = {name for name, verdict in records[0]["canaries"].items() if verdict == "passed"}
    print("| Replica | Samples | Distance | Canaries that fail | Agreement |\n|---|--:|--:|---|---|")
    for record in records:
        suspect = samples_of(record)
        distances = [sound[0].distance(sample) for sample in suspect]
        is_sound, rounds = record["name"].startswith(engines.SOUND), rounds_to_alarm(sound, suspect)
        failed = [f"`{name}`" for name, verdict in record["canaries"].items() if name in passed and verdict != "passed"]
        canaries = ", ".join(failed) or ("none" if record["canaries"] else "not asked")
        verdict = f"convicted at sample {rounds}" if rounds else "no alarm"
        distance = (max if is_sound else min)(distances)
        print(f"| {record['name']} | {len(suspect)} | {distance:.3f} | {canaries} | {verdict} |")
        is_right = is_right and is_sound == (rounds is None)
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine", choices=_ENGINES)
    parser.add_argument("--rounds", type=int, default=6, help="samples of the sound replica idle, and as many busy")
    parser.add_argument("--file", type=Path, help="keeps what was measured; if it exists, no engine is started")
    options = parser.parse_args()
    if options.file and options.file.exists():
        records = [json.loads(line) for line in options.file.read_text().splitlines()]
    else:
        records = list(_ENGINES[options.engine](options.rounds, options.rounds))
        if options.file:
            options.file.write_text("".join(json.dumps(record) + "\n" for record in records))
    sys.exit(not report(records))


if __name__ == "__main__":
    main()
