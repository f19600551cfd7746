"""Harms each part of an install under load, and fails if a caller is harmed: `python benchmarks/faults`.

It runs a real API server, the operator, Envoy, a processor and three scripted replicas, under `FailOpen`. Sixteen
clients check every answer by hash, and one request in ten is empty from every replica. It fails if a good answer is
refused, cut or corrupted, if an empty one passes without being counted, or if Envoy stops. The processor is replaced by
the same version: scripts/test-cluster upgrades whole pods under live streams.

--soak repeats the config changes, the resetting and flapping replicas and the rude clients. README.md has the method
of --overload and --rate.
"""

import argparse
import asyncio
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))

import load
import overload
import scenes
import throughput
from stage import Stage, staged

_PROGRAMS = ("envoy", "processor", "operator")


async def play(stage: Stage, scene: Callable[[Stage, float], None], seconds: float) -> Counter[str]:
    before = stage.unjudged()
    async with load.traffic(stage.url, rude=scene in scenes.WITH_RUDE_CLIENTS) as tally:
        await asyncio.sleep(1)
        await asyncio.to_thread(scene, stage, seconds)
        await asyncio.sleep(1)
    stage.until_idle()
    tally["unjudged"] = round(stage.unjudged() - before)
    return tally


def is_sound(tally: Counter[str], may_fail_open: bool, resumes: bool = False) -> bool:
    harmed = tally[load.REFUSED] + tally[load.DEFERRED] + tally[load.CUT] + tally[load.CORRUPTED]
    explained = tally["unjudged"] if may_fail_open else 0
    return (
        harmed == 0
        and tally[load.SILENT] <= explained
        and tally[load.WHOLE] > 0
        and resumes == bool(tally[load.RESUMED])
    )


def faults(stage: Stage, seconds: float, only: str) -> bool:
    columns, sound = (*load.OUTCOMES, "unjudged"), True
    print(_row("Fault", *map(str.capitalize, columns)), _row(*["---"] * (len(columns) + 1)), sep="\n")
    for scene in (*scenes.WITH_A_PROCESSOR, *scenes.WITHOUT_A_PROCESSOR):
        if only not in (name := scene.__name__.replace("_", " ")):
            continue
        tally = asyncio.run(play(stage, scene, seconds))
        name += f", and {tally[load.RESUMED]} resumed" if tally[load.RESUMED] else ""
        print(_row(name, *(tally[column] for column in columns)), flush=True)
        sound &= is_sound(tally, scene in scenes.WITHOUT_A_PROCESSOR, scene is scenes.replica_dying_in_mid_stream)
    return sound


def soak(stage: Stage, minutes: float) -> bool:
    """The faults that end no program, over and over, with each program's resident memory after each round."""
    started, total = time.monotonic(), Counter[str]()
    print(_row("Minute", "Requests", *(f"{name}, MB" for name in _PROGRAMS)), _row(*["---"] * 5), sep="\n")
    while time.monotonic() - started < minutes * 60:
        for scene, seconds in scenes.SOAK:
            total += asyncio.run(play(stage, scene, seconds))
        minute = (time.monotonic() - started) / 60
        print(_row(round(minute), total.total(), *(round(stage.megabytes(name)) for name in _PROGRAMS)), flush=True)
    print(dict(total))
    return is_sound(total, may_fail_open=False)


def overloads(columns: Sequence[str], rows: Iterable[tuple[tuple[object, ...], bool]]) -> bool:
    print(_row(*columns), _row("---", *["--:"] * (len(columns) - 1)), sep="\n")
    sound = True
    for cells, unharmed in rows:
        print(_row(*cells), flush=True)
        sound &= unharmed
    return sound


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=10, help="the length of each fault; default: 10")
    parser.add_argument("--only", default="", help="only faults, or cases of --rate, whose name contains this")
    parser.add_argument("--soak", type=float, metavar="MINUTES", help="watch memory instead")
    parser.add_argument("--overload", nargs="*", metavar="BURST", help="send these bursts instead; default: all")
    parser.add_argument("--rate", type=int, metavar="TOKENS", help="stream this many tokens a second instead")
    arguments = parser.parse_args()
    if arguments.rate:
        sound = overloads(("Case", *throughput.COLUMNS), throughput.rows(arguments.rate, arguments.only))
        sys.exit(0 if sound else "A stream's text was wrong.")
    if arguments.overload is not None:
        sound = overloads(overload.COLUMNS, overload.rows(arguments.overload))
        sys.exit(0 if sound else "A burst harmed a caller, or passed a quota.")
    with staged() as stage:
        scenes.cut_off_hub(stage)
        sound = soak(stage, arguments.soak) if arguments.soak else faults(stage, arguments.seconds, arguments.only)
        stage.program("envoy")  # Nothing restarts it, so this raises if it has crashed.
    sys.exit(0 if sound else "A good answer was harmed, or an empty one passed without being counted.")


main()
