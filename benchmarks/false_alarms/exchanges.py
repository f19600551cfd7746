"""False alarms on HTTP exchanges that other projects recorded: VCR cassettes, and Llama Stack's files."""

import collections
import json
from urllib.parse import urlsplit

import yaml

from inferenceguard_filters.contract.jsontext import is_json
from inferenceguard_filters.dialects.facts import Tools
from rigs.judging import DEFAULT, answer_to, facts_for, play
from rigs.wires import DONE, JSON, SSE, sse

_PATHS = ("/chat/completions", "/completions", "/responses", "/messages")


class _Loader(yaml.CSafeLoader):
    """Ruby and Python write tags of their own, on bodies that are no text."""


_Loader.add_multi_constructor("", lambda *_: None)


def report(folders):
    """Prints every exchange that default settings refuse. Each must be read: it may be a false alarm."""
    counts = collections.Counter()
    for name, url, request, body in (one for folder in folders for one in _read(folder)):
        path = next((f"/v1{path}" for path in _PATHS if urlsplit(url).path.endswith(path)), None)
        if path is None or not isinstance(request, dict):
            continue
        try:
            expects = facts_for(path, request).expects
        except ValueError:  # It is no API of ours.
            continue
        words = expects.prompt.words  # No tokenizer is at hand, so this stands in for the prompt's count.
        facts = {"context_length": None, "prompt_at_least": words}
        played = play(
            answer_to(path, request, JSON if body.lstrip()[:1] == b"{" else SSE, policy=DEFAULT, **facts), [body]
        )
        if played.judge.unjudged:
            continue
        counts.update({"exchanges": 1, "with tools": expects.tools is not Tools.NONE, "for JSON": expects.json_output})
        counts["of over 340 words"] += words > 340
        if played.fault:
            counts[played.fault.code.value] += 1
            said = [choice.latest.tail(200) for choice in played.judge.answer.choices.values()]
            print(f"  {played.fault.code}, {name}: {played.fault.message} {said}")
    for name, count in counts.items():
        print(f"{name}: {count}")


def _read(folder):
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".yaml", ".yml"):
            yield from ((path, *one) for one in _cassette(yaml.load(path.read_bytes(), _Loader)))
        elif path.suffix == ".json":
            yield from ((path, *one) for one in _llama_stack(json.loads(path.read_bytes())))


def _cassette(tape):
    for one in tape.get("interactions") or tape.get("http_interactions") or ():
        request, response = one.get("request", {}), one.get("response", {})
        sent, body = _body(request), _body(response)
        if body and response["status"]["code"] == 200 and is_json(sent.decode(errors="replace")):
            yield request["uri"], json.loads(sent), body


def _body(message):
    if "parsed_body" in message:
        return json.dumps(message["parsed_body"], default=str).encode()
    body = message.get("body") or ""
    body = body.get("string") or "" if isinstance(body, dict) else body
    return body.encode() if isinstance(body, str) else body


def _llama_stack(recording):
    request, body = recording.get("request", {}), recording.get("response", {}).get("body")
    url = request.get("url", "")
    if isinstance(body, list) and body and all("__data__" in chunk for chunk in body):
        yield url, request.get("body"), b"".join([*(sse(chunk["__data__"]) for chunk in body), DONE])
    elif isinstance(body, dict) and "__data__" in body:
        yield url, request.get("body"), json.dumps(body["__data__"]).encode()
