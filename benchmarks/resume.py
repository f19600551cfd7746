"""Breaks streams on two real vLLM replicas, and compares them with unbroken ones: `python benchmarks/resume.py`.

The streams are chat and completions streams of 32 tokens at temperature 0, from SmolLM2-135M on the CPU. The caller is
the OpenAI SDK, with its own retries off. A break is a connection cut inside a random event, or a killed engine process.
"""

import argparse
import random
import statistics
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from rigs.real import started, vllm
from rigs.real.breaks import TOPICS, Heard, listen, resuming_gateway

_MAX_TOKENS = 32
_AT_ONCE = 8
_CASES = [(api, topic) for api in ("chat", "completions") for topic in TOPICS]

Case = tuple[str, str]


def cut(url: str, count: int) -> list[tuple[Case, Heard]]:
    chance = random.Random(1)
    plans = [(_CASES[number % len(_CASES)], chance.randrange(3, _MAX_TOKENS)) for number in range(count)]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(lambda plan: (plan[0], listen(url, *plan[0], _MAX_TOKENS, plan[1])), plans))


def killed(url: str, replica: str) -> list[tuple[Case, Heard]]:
    """Half of these streams are on the replica, which is slowed so that none of them ends before it is killed."""
    under_way = threading.Semaphore(0)

    def one(case: Case) -> tuple[Case, Heard]:
        return case, listen(url, *case, _MAX_TOKENS, on_chunk=lambda count: count == 5 and under_way.release())

    vllm.slow_down(replica, 0.3)
    with ThreadPoolExecutor(len(_CASES)) as pool:
        results = pool.map(one, _CASES)
        assert all(under_way.acquire(timeout=300) for _ in _CASES)
        vllm.kill_engine_core(replica)
        return list(results)


def report(name: str, results: list[tuple[Case, Heard]], whole: dict[Case, Heard], resumed: float) -> None:
    same_text = sum(heard.text == whole[case].text for case, heard in results)
    same_usage = sum(heard.usage == whole[case].usage for case, heard in results)
    pauses = [heard.longest_pause_seconds for _, heard in results]
    print(f"{name}: {len(results)} streams, {resumed:.0f} resumed, {same_text} equal texts, {same_usage} equal usages.")
    print(f"  Longest pause of a stream: median {statistics.median(pauses):.2f} s, most {max(pauses):.2f} s.")
    for case, heard in results:
        assert len(heard.ids) == len(heard.finishes) == 1
        if (heard.text, heard.usage) != (whole[case].text, whole[case].usage):
            print(f"  {case}: {heard.text!r} {heard.usage}\n    not {whole[case].text!r} {whole[case].usage}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuts", type=int, default=45, help="how many streams to cut, before one replica is killed")
    cuts = parser.parse_args().cuts
    with started("vllm") as replicas, resuming_gateway(replicas) as running, ThreadPoolExecutor(_AT_ONCE) as pool:
        whole = dict(zip(_CASES, pool.map(lambda case: listen(running.url, *case, _MAX_TOKENS), _CASES), strict=True))
        report("Unbroken", list(whole.items()), whole, before := 0)
        for name, play in (
            ("Cut", lambda: cut(running.url, cuts)),
            ("Killed", lambda: killed(running.url, replicas[0])),
        ):
            results, resumed = play(), running.metric("inferenceguard_resumes_total", result="finished")
            report(name, results, whole, resumed - before)
            before = resumed


main()
