"""Usage: PYTHONPATH=tests:benchmarks python -m false_alarms [outputs] [recorded] [real] [cost] [--folder FOLDER]...

outputs: Published answers of real models are streamed, each with its prompt, through the checks that are enforced by
default. The files record no finish reason, so an answer that does not end as a sentence does is taken to have met its
limit. An answer is labelled a loop if its last 3,000 bytes deflate to under 10%. Each answer that ended by itself is
judged again as if a limit had cut it, at a random place in its second half.

recorded: HTTP exchanges that other projects recorded for their tests go through the dialects, with default settings.

real: Makes 313 answers with SmolLM2, sound and with NaN in its weights, and judges them. It takes 10 minutes.

cost: The CPU time to read and check a chunk of one token, as the best of 5 streams. The last column adds the answer's
state machine, which holds chunks and sets timers. The time for an unstreamed answer includes making the state machine.

benchmarks/README.md has the figures, and names the sources of the published answers.
"""

import argparse
import collections
import json
import sysconfig
import time
from pathlib import Path

from false_alarms import exchanges, generations, llama, real_output
from inferenceguard_filters.answers.machine import AnswerMachine
from inferenceguard_filters.answers.signals import Chunk, Head
from inferenceguard_filters.dialects import DIALECTS
from inferenceguard_filters.dialects.facts import Facts
from rigs import wires
from rigs.judging import PROMPT, STRICT, answer_to, judged, play
from rigs.wires import Said


def outputs(options):
    real_output.report(options.folder)


def recorded(options):
    exchanges.report(options.folder)


def real(_):
    """Streams are replayed as recorded. Each flagged one is printed, to be read."""
    for model, records in (("healthy", generations.healthy()), ("poisoned", generations.poisoned())):
        counts = collections.Counter()
        for record in records:
            request = record["request"]
            chunks = [event.encode(errors="surrogateescape") + b"\n\n" for event in record["body"].split("\n\n")[:-1]]
            said = _said(chunks)
            streamed = play(answer_to(wires.Chat.path, request, wires.SSE), chunks)
            whole = judged(wires.Chat(), said, stream=False, extra=request | {"stream": False})
            suspected = "suspected" if streamed.judge.suspicion else "unsuspected"
            counts["asked" if record["asked"] else "ordinary", streamed.verdict, whole.verdict, suspected] += 1
            if streamed.fault or whole.fault:
                print(f"  {request['messages'][0]['content']!r}, {streamed.chunks_read}: {''.join(said.text)[-200:]!r}")
        for key, count in sorted(counts.items()):
            print(model, *key, count)


def _said(chunks):
    events = [json.loads(chunk[6:]) for chunk in chunks if chunk.startswith(b"data: {")]
    choices = [choice for event in events for choice in event.get("choices", [])]
    text = [piece for choice in choices if (piece := choice["delta"].get("content"))]
    return Said(text, choices[-1]["finish_reason"], spent=events[-1]["usage"]["completion_tokens"])


def cost(_):
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:20]
    text = llama.tokens("".join(path.read_text() for path in sources))
    lengths = (1_000, 10_000, 100_000)
    columns = " | ".join(f"{length:,} chunks" for length in lengths)
    print(f"| µs of CPU a chunk | {columns} | With the state machine |\n|---|--:|--:|--:|--:|")
    for name, api in wires.APIS.items():
        runs = [*((length, False) for length in lengths), (lengths[1], True)]
        best = [min(_microseconds_a_chunk(api, text[:length], whole) for _ in range(5)) for length, whole in runs]
        print(f"| {name} | " + " | ".join(f"{figure:.1f}" for figure in best) + " |")
    best = min(_microseconds_an_answer(text[:20]) for _ in range(20))
    print(f"A chat answer of 20 tokens that is not streamed: {best:.0f} µs")


def _microseconds_an_answer(text, count=100):
    api = wires.Chat()
    request, body = api.request(PROMPT, 512), json.dumps(api.whole(Said(text))).encode()
    facts = Facts(api="chat", expects=DIALECTS["chat"].read_request(request).expects, max_tokens=512)
    started = time.process_time()
    for _ in range(count):
        machine = AnswerMachine(facts, STRICT)
        machine.handle(Head(200, wires.JSON))
        machine.handle(Chunk(body, end=True))
        assert machine.delivered, "it must pass"
    return (time.process_time() - started) / count * 1e6


def _microseconds_a_chunk(api, text, whole_machine):
    answer = answer_to(api.path, api.request(PROMPT, len(text) + 1) | {"stream": True}, api.stream_type)
    chunks = api.stream(Said(text))
    started = time.process_time()
    for chunk in chunks:
        if whole_machine:
            answer.machine.handle(Chunk(chunk))
        else:
            answer.machine.judge.feed(chunk)
    spent = time.process_time() - started
    assert answer.judge.answer.pieces == len(text), "it must have read the whole stream"
    return spent / len(chunks) * 1e6


if __name__ == "__main__":
    parts = {part.__name__: part for part in (outputs, recorded, real, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; all by default")
    parser.add_argument("--folder", type=Path, action="append", default=[], help="holds real model output")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if {"outputs", "recorded"} & set(arguments.parts or parts) and not arguments.folder:
        parser.error("outputs and recorded need a --folder of real model output; benchmarks/README.md lists some")
    for name in arguments.parts or parts:
        parts[name](arguments)
