"""INFERENCEGUARD_SEEDS names the seeds to play: one, such as 17, or a range, such as 0-299."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs.simulation.draw import draw
from rigs.simulation.invariants import breaches
from rigs.simulation.stage import staged

_FIRST, _, _LAST = os.environ.get("INFERENCEGUARD_SEEDS", "0-11").partition("-")
SEEDS = range(int(_FIRST), int(_LAST or _FIRST) + 1)
SEEDS_A_GATEWAY = 20
SEEDS_AT_ONCE = 2


def play(run):
    run.play()
    scene = run.scene
    found = "".join(f"\n  {breach}" for breach in breaches(run))
    drawn = f"{scene.spec} {scene.faults} {scene.has_fallback=} {scene.picker}"
    return found and f"INFERENCEGUARD_SEEDS={scene.seed} {drawn}{found}"


@pytest.mark.parametrize(
    "seeds",
    [SEEDS[start : start + SEEDS_A_GATEWAY] for start in range(0, len(SEEDS), SEEDS_A_GATEWAY)],
    ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}",
)
def test_the_rules_hold(processor, seeds):
    with staged(list(map(draw, seeds)), processor) as runs, ThreadPoolExecutor(SEEDS_AT_ONCE) as pool:
        failures = [failure for failure in pool.map(play, runs) if failure]
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert "error of ours" not in processor.program.output()
