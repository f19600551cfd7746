"""What a gateway adds to a request, beside other gateways: `python benchmarks/cost`. README.md has the method."""

import argparse
import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))

import measures
import report
import targets

from rigs import conda
from rigs.llm_d import private_network
from rigs.load_engine import load_engine
from rigs.smollm import tokenizer_folder
from rigs.valkey import Valkey

_PICKER = "Envoy with llm-d's picker"
_SHORT_REQUESTS, _TURNS = 80, 15


def one_run(gateways: dict[str, targets.Target], direct: targets.Target, history: list[dict]) -> report.Results:
    kinds = (
        (measures.short_requests, _SHORT_REQUESTS),
        (lambda: measures.short_requests(usage=False), _SHORT_REQUESTS),
        (lambda: measures.next_turns(history), _TURNS),
    )
    rows: dict[str, list[float]] = {label: [] for label in gateways}
    for requests, count in kinds:
        alone = measures.median_ms(direct, requests(), count)
        for label, target in gateways.items():
            rows[label].append(measures.median_ms(target, requests(), count) - alone)
    return {label: (*rows[label], measures.cpu_ms_per_chunk(target)) for label, target in gateways.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path("build/peers"), help="the peers' virtual environment")
    parser.add_argument("--out", type=Path, default=Path("build"), help="the folder for cost.md and cost.svg")
    parser.add_argument("--only", nargs="+", default=[""], help="only targets whose name contains one of these")
    parser.add_argument("--runs", type=int, default=5, help="each cell is their median; default: 5")
    arguments = parser.parse_args()
    starters = {
        "InferenceGuard": lambda: targets.guard(engine, tokenizer),
        "InferenceGuard, FirstOutput": lambda: targets.guard(engine, tokenizer, "FirstOutput"),
        "InferenceGuard, resume": lambda: targets.guard(engine, tokenizer, resume=True),
        "InferenceGuard, a quota": lambda: targets.guard(engine, tokenizer, store=valkey),
        "LiteLLM": lambda: targets.litellm(engine, arguments.peers, folder),
        _PICKER: lambda: targets.envoy_with_picker(engine),
        "SMG": lambda: targets.smg(engine, arguments.peers, folder),
        "Envoy alone": lambda: targets.envoy_alone(engine),
    }
    labels = [label for label in starters if any(part in label for part in arguments.only)]
    if _PICKER in labels and not shutil.which("epp"):
        print("The picker is left out, since `epp` is not on PATH. See tests/controllers/README.md.", file=sys.stderr)
        labels.remove(_PICKER)
    if not labels:
        parser.error(f"--only matches none of: {'; '.join(starters)}")
    if {"LiteLLM", "SMG"}.intersection(labels):
        targets.install_peers(arguments.peers)
    conda.program("valkey-server")  # Nothing can be fetched from inside the private network.
    history = measures.conversation(tokenizer := tokenizer_folder())
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if _PICKER in labels:
            stack.enter_context(private_network())
        valkey = stack.enter_context(Valkey(folder))
        _, engine = stack.enter_context(load_engine(folder))
        direct = targets.Target(engine)
        gateways = {label: stack.enter_context(starters[label]()) for label in labels}
        runs = [one_run(gateways, direct, history) for _ in range(arguments.runs)]
        short = measures.median_ms(direct, measures.short_requests(), 400)
        turn = measures.median_ms(direct, measures.next_turns(history), 50)
    parts = [report.table(report.medians(runs)), f"The engine alone takes {short:.2f} ms and {turn:.1f} ms."]
    parts += [report.times_below("LiteLLM", runs)] if "LiteLLM" in labels else []
    print(text := "\n\n".join(parts))
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "cost.md").write_text(text + "\n")
    report.plot(report.medians(runs), arguments.out / "cost.svg")


main()
