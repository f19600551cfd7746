"""Usage: PYTHONPATH=tests:benchmarks python -m false_alarms [good] [real] [bad] [cost] [--answers N]

Every check is enforced. docs/detection.md explains the method.
"""

import argparse
import collections
import json
import random
import statistics
import time

from false_alarms import corpus, faults, generations
from inferenceguard_filters.answers.machine import AnswerMachine
from inferenceguard_filters.answers.signals import Chunk, Head
from inferenceguard_filters.dialects import DIALECTS
from inferenceguard_filters.dialects.facts import Facts, Repetition
from inferenceguard_filters.dialects.repetition import asked_for
from rigs import wires
from rigs.judging import STRICT, answer_to, judged, play
from rigs.wires import Said

PROMPTS = ("Show me the file.", "What does it say?", "Please go ahead.", "What did you find?")


def good(options):
    assert all(asked_for(prompt) is Repetition.NO for prompt in PROMPTS), "a prompt gives the answer away"
    kinds, chance = corpus.kinds(), random.Random(options.seed)
    print("| Text | Files | Answers | Tokens | False alarms | Unjudged |\n|---|--:|--:|--:|--:|--:|")
    for kind, texts in kinds.items():
        verdicts, tokens = collections.Counter(), 0
        for text in corpus.excerpts(texts, options.answers // len(kinds), options.seed):
            verdicts[_judge_good(text, chance)] += 1
            tokens += len(text)
        total, unjudged = verdicts.total(), verdicts["unjudged"]
        print(f"| {kind} | {len(texts)} | {total} | {tokens} | {total - verdicts['pass'] - unjudged} | {unjudged} |")


def _judge_good(text, chance):
    name, finish, stream = chance.choice(list(wires.APIS)), chance.choice(("stop", "length")), chance.random() < 0.5
    api, said, extra = wires.APIS[name], Said(text, finish), None
    if name in wires.WITH_TOOLS and chance.random() < 0.5:
        extra = api.tools(required=False)
    if name in wires.WITH_REASONING and chance.random() < 0.2:
        said = Said(["Here", " it", " is", "."], finish, reasoning=text)
    limit = said.tokens if finish == "length" else 2048
    verdict = judged(api, said, stream=stream, prompt=chance.choice(PROMPTS), max_tokens=limit, extra=extra).verdict
    if verdict != "pass":
        whole = "".join(text)
        print(f"  {verdict}: {name}, {stream=}, {finish}, {len(text)} tokens: {whole[:70]!r} to {whole[-70:]!r}")
    return verdict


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


def bad(options):
    chance, words = random.Random(options.seed), faults.vocabulary()
    caught, wasted, count = collections.Counter(), collections.defaultdict(list), max(1, options.answers // 200)
    for text in corpus.excerpts(corpus.kinds()["prose and markup"], count, options.seed):
        answers, sound = faults.spoiled(text, words, chance)
        for kind, said in answers.items():
            api = chance.choice(list((wires.WITH_REASONING if said.reasoning else wires.APIS).values()))
            whole, streamed = (judged(api, said, stream=stream, max_tokens=faults.BUDGET) for stream in (False, True))
            for played in (whole, streamed):
                caught[kind] += played.verdict in ("token_loop", "degenerate_output")
            wasted[kind].append(min(streamed.judge.answer.pieces, faults.BUDGET) - sound * ("mid-answer" in kind))
    print("| Fault | Caught | Tokens wasted, median | 99th percentile |\n|---|--:|--:|--:|")
    for kind, tokens in wasted.items():
        median, worst = statistics.median(tokens), sorted(tokens)[len(tokens) * 99 // 100]
        print(f"| {kind} | {caught[kind] / (2 * count):.1%} | {median:.0f} | {worst} |")


def cost(options):
    text = [token for part in corpus.excerpts(corpus.kinds()["source code"], 1500, options.seed) for token in part]
    lengths = (1_000, 10_000, 100_000)
    print("| µs of CPU a chunk | " + " | ".join(f"{length} chunks" for length in lengths) + " |\n|---|--:|--:|--:|")
    for name, api in wires.APIS.items():
        best = [min(_microseconds_a_chunk(api, text[:length]) for _ in range(3)) for length in lengths]
        print(f"| {name} | " + " | ".join(f"{figure:.1f}" for figure in best) + " |")
    best = min(_microseconds_an_answer(text[:20]) for _ in range(20))
    print(f"A chat answer of 20 tokens that is not streamed: {best:.0f} µs")


def _microseconds_an_answer(text, count=100):
    api = wires.Chat()
    request, body = api.request(PROMPTS[0], 512), json.dumps(api.whole(Said(text))).encode()
    facts = Facts(api="chat", expects=DIALECTS["chat"].read_request(request).expects, max_tokens=512)
    started = time.process_time()
    for _ in range(count):
        machine = AnswerMachine(facts, STRICT)
        machine.handle(Head(200, wires.JSON))
        machine.handle(Chunk(body, end=True))
        assert machine.delivered, "it must pass"
    return (time.process_time() - started) / count * 1e6


def _microseconds_a_chunk(api, text):
    answer = answer_to(api.path, api.request(PROMPTS[0], len(text) + 1) | {"stream": True}, api.stream_type)
    chunks = api.stream(Said(text))
    started = time.process_time()
    for chunk in chunks:
        answer.machine.handle(Chunk(chunk))
    spent = time.process_time() - started
    assert answer.judge.answer.pieces == len(text), "it must have read the whole stream"
    return spent / len(chunks) * 1e6


if __name__ == "__main__":
    parts = {part.__name__: part for part in (good, real, bad, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; all by default")
    parser.add_argument("--answers", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in arguments.parts or parts:
        parts[name](arguments)
