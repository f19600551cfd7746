"""What a gateway adds to a request, beside LiteLLM and sglang-router: `python benchmarks/cost`."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))

import measures
import report
import targets

from rigs.load_engine import load_engine
from rigs.smollm import tokenizer_folder
from rigs.valkey import Valkey


def measure(target: targets.Target, direct: targets.Target, history: list[dict]) -> tuple[float, ...]:
    """The engine is asked directly beside each measure, so that a change in the machine's load cancels out."""
    kinds = (
        (measures.short_requests, 400),
        (lambda: measures.short_requests(usage=False), 400),
        (lambda: measures.next_turns(history), 50),
    )
    added = (
        measures.median_ms(target, requests(), count) - measures.median_ms(direct, requests(), count)
        for requests, count in kinds
    )
    return *added, measures.cpu_ms_per_chunk(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path("build/peers"), help="the peers' virtual environment")
    parser.add_argument("--out", type=Path, default=Path("build"), help="the folder for cost.md and cost.svg")
    parser.add_argument("--only", default="", help="only targets whose name contains this")
    parser.add_argument("--rounds", type=int, default=3, help="the median round is reported")
    arguments = parser.parse_args()
    tokenizer, results = tokenizer_folder(), {}
    history = measures.conversation(tokenizer)
    with (
        tempfile.TemporaryDirectory() as name,
        load_engine(folder := Path(name)) as (_, engine),
        Valkey(folder) as valkey,
    ):
        direct = targets.Target(engine, None)
        starters = {
            "InferenceGuard": lambda: targets.guard(engine, tokenizer),
            "InferenceGuard, FirstOutput": lambda: targets.guard(engine, tokenizer, "FirstOutput"),
            "InferenceGuard, resume": lambda: targets.guard(engine, tokenizer, resume=True),
            "InferenceGuard, a quota": lambda: targets.guard(engine, tokenizer, store=valkey),
            "LiteLLM": lambda: targets.litellm(engine, targets.install_peers(arguments.peers), folder),
            "sglang-router": lambda: targets.sglang_router(engine, targets.install_peers(arguments.peers), folder),
        }
        for label, start in starters.items():
            if arguments.only in label:
                with start() as target:
                    rounds = [measure(target, direct, history) for _ in range(arguments.rounds)]
                results[label] = tuple(map(statistics.median, zip(*rounds, strict=True)))
        short = measures.median_ms(direct, measures.short_requests(), 400)
        turn = measures.median_ms(direct, measures.next_turns(history), 50)
    text = f"{report.table(results)}\n\nThe engine alone takes {short:.2f} ms and {turn:.1f} ms.\n"
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "cost.md").write_text(text)
    report.plot(results, arguments.out / "cost.svg")
    print(text)


main()
