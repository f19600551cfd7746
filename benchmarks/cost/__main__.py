"""What a gateway adds to a request, beside LiteLLM and sglang-router: `python benchmarks/cost`.

Every gateway stands before the same scripted engine. InferenceGuard has every check enforced, LiteLLM has its context
checks on, and sglang-router judges nothing. The quota is a large one, in Valkey. Latency is the median of requests sent
one at a time, less the engine's own. CPU is that of all a gateway's processes, Envoy included, over 32 streams of 300
tokens at 50 tokens a second. A shared machine's speed drifts from minute to minute, so the gateways take turns at each
measure, and a cell is the median of the rounds.
"""

import argparse
import contextlib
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


def one_round(gateways: dict[str, targets.Target], direct: targets.Target, history: list[dict]) -> report.Results:
    kinds = (
        (measures.short_requests, 150),
        (lambda: measures.short_requests(usage=False), 150),
        (lambda: measures.next_turns(history), 25),
    )
    rows: dict[str, list[float]] = {label: [] for label in gateways}
    for requests, count in kinds:
        alone = measures.median_ms(direct, requests(), count)
        for label, target in gateways.items():
            rows[label].append(measures.median_ms(target, requests(), count) - alone)
    return {label: (*rows[label], measures.cpu_ms_per_chunk(target)) for label, target in gateways.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, default=Path("build/peers"), help="the peers' virtual environment")
    parser.add_argument("--out", type=Path, default=Path("build"), help="the folder for cost.md and cost.svg")
    parser.add_argument("--only", default="", help="only targets whose name contains this")
    parser.add_argument("--rounds", type=int, default=7, help="the median round is reported")
    arguments = parser.parse_args()
    tokenizer = tokenizer_folder()
    history = measures.conversation(tokenizer)
    with (
        tempfile.TemporaryDirectory() as name,
        load_engine(folder := Path(name)) as (_, engine),
        Valkey(folder) as valkey,
        contextlib.ExitStack() as stack,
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
        gateways = {label: stack.enter_context(start()) for label, start in starters.items() if arguments.only in label}
        rounds = [one_round(gateways, direct, history) for _ in range(arguments.rounds)]
        short = measures.median_ms(direct, measures.short_requests(), 400)
        turn = measures.median_ms(direct, measures.next_turns(history), 50)
    columns = {label: zip(*(one[label] for one in rounds), strict=True) for label in gateways}
    results = {label: tuple(map(statistics.median, cells)) for label, cells in columns.items()}
    text = f"{report.table(results)}\n\nThe engine alone takes {short:.2f} ms and {turn:.1f} ms.\n"
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "cost.md").write_text(text)
    report.plot(results, arguments.out / "cost.svg")
    print(text)


main()
