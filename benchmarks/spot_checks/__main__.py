"""Usage: PYTHONPATH=tests:benchmarks python -m spot_checks [--batches N] [--trials N]

Records a real vLLM's answers under each fault, with their tokens' probabilities. They are then scored, and played to
the real health logic on a simulated clock. README.md has the method and the figures. It fails if a sound replica raises
an alarm.
"""

import argparse
import json
import math
import random
import statistics
import sys
from collections import defaultdict

from agreement.__main__ import rounds_to_alarm, samples_of

from inferenceguard_filters.contract.policy import sampling
from inferenceguard_filters.engines.scoring import TokenOdds
from inferenceguard_filters.spot_checks.scorer import FEWEST_TOKENS
from inferenceguard_filters.spot_checks.surprise import FAR_BEYOND, UNLIKELY, surprise_of
from rigs.cache import cache_root
from rigs.real import vllm
from rigs.spot_checks import Checker, checked_pool
from spot_checks import record

_HISTORY = 1000
_GIVE_UP = 3000
_SOUND_CHECKS = 2000


def surprises(folder, batches):
    """By kind, of the batches that were not tuned on."""
    found = defaultdict(list)
    for file in sorted(folder.glob("batch-*.json"))[record.TUNED_ON : batches]:
        batch = json.loads(file.read_text())
        for answer in batch["answers"]:
            odds = [TokenOdds(*one) for one in answer["odds"][:-1]]
            if len(odds) >= FEWEST_TOKENS:
                found[batch["kind"]].append(surprise_of(odds, sampling.PLAIN | sampling.settings_in(answer["request"])))
    return found


def checks_to_name(sound, faulty, history, seed, limit=_GIVE_UP):
    """Of the replica's own checks and of the pool's, from when the fault began. Infinite if it was never named."""
    chance, scores = random.Random(seed), dict.fromkeys(("a0", "a1", "a2"), sound)
    rollout = checked_pool(*scores, mode="Report")
    checker = Checker(rollout, lambda name, _: chance.choice(scores[name]) >= UNLIKELY, seed=seed)
    checker.check(history, per_tick=20).checked.clear()
    scores["a0"] = faulty
    checker.check(limit, until=lambda: rollout.warnings, per_tick=3)
    if not rollout.warnings:
        return math.inf, math.inf
    assert {event.group.name for event in rollout.events} == {"a0"}, "a sound replica was named"
    return checker.checked["a0"], checker.checked.total()


def spread(counts):
    counts = sorted(counts)
    shown = (statistics.median_low(counts), counts[math.ceil(0.9 * len(counts)) - 1])
    return "{} ({})".format(*("never" if count == math.inf else f"{count:,}" for count in shown))


def report(found, trials):
    """Returns whether the sound answers raised no alarm."""
    sound = found[record.SOUND] + found[record.EIGHT_BITS]
    print("| Answers | Checked | Unlikely | Logged | Its own checks | The pool's | Its own, with no history |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for kind, scores in sorted(found.items()):
        counts = [len(scores), *(sum(one >= bar for one in scores) for bar in (UNLIKELY, FAR_BEYOND))]
        if not kind.startswith(record.SOUND):
            warm, cold = ([checks_to_name(sound, scores, past, n) for n in range(trials)] for past in (_HISTORY, 0))
            counts += [*map(spread, zip(*warm, strict=True)), spread(own for own, _ in cold)]
        else:
            counts += [""] * 3
        print(f"| {kind} | {' | '.join(map(str, counts))} |", flush=True)
    runs = [checks_to_name(sound, found[record.EIGHT_BITS], 0, seed, _SOUND_CHECKS) for seed in range(trials)]
    alarms = sum(own < math.inf for own, _ in runs)
    print(f"\nAlarms in {trials} runs of {_SOUND_CHECKS:,} checks, drawn from {len(sound)} sound answers: {alarms}\n")
    return not alarms


def report_probes(folder):
    records = [json.loads(file.read_text()) for file in sorted(folder.glob("probes-*.json"))]
    names = list(records[0]["canaries"])
    print(f"| Replica | {' | '.join(f'`{name}`' for name in names)} | Agreement |\n|---{'|---' * len(names)}|---|")
    for seen in records:
        verdicts = (", ".join(verdict for verdict, _ in seen["canaries"][name]) for name in names)
        rounds = rounds_to_alarm(samples_of(records[0]), samples_of(seen))
        print(f"| {seen['name']} | {' | '.join(verdicts)} | {'convicted' if rounds else 'no alarm'} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batches", type=int, default=len(record.BATCHES), help="each takes about 3 CPU-minutes")
    parser.add_argument("--trials", type=int, default=20, help="how often each fault is played")
    options, folder = parser.parse_args(), cache_root() / "spot-checks"
    folder.mkdir(parents=True, exist_ok=True)
    if not record.is_complete(folder, options.batches):
        with vllm.servers(record.FLAGS) as (url,):
            record.record(url, folder, options.batches)
            record.record_probes(url, folder)
    is_quiet = report(surprises(folder, options.batches), options.trials)
    report_probes(folder)
    sys.exit(not is_quiet)


if __name__ == "__main__":
    main()
