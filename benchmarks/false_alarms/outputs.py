"""Reads folders of answers that real models gave, in the layouts of MT-Bench, AlpacaEval and others.

These files record neither why an answer ended nor whether it is sound, so rules infer both.
"""

import json
import re
import zlib
from dataclasses import dataclass

_ENDING = re.compile(r"(?:[.!?。！？…][\"'»”」)*_]*|```|[^\w\s,;:(\[{=+*/\\|-])\s*\Z")
_LABEL_BYTES = 3000
_LOOP_RATIO = 0.10


@dataclass(frozen=True)
class Output:
    name: str
    messages: list
    text: str
    reasoning: str = ""

    @property
    def is_loop(self):
        """Its last 3,000 bytes deflate to under a tenth."""
        tail = (self.text or self.reasoning).encode(errors="replace")[-_LABEL_BYTES:]
        return len(tail) == _LABEL_BYTES and len(zlib.compress(tail)) < _LOOP_RATIO * _LABEL_BYTES

    @property
    def finish(self):
        """An answer that does not end as a sentence or a block of code does is taken to have met its limit."""
        return "stop" if _ENDING.search(self.text[-20:]) else "length"


def read(folder):
    """Every answer under the folder that is not blank."""
    found = [_benchmark(path) for path in sorted(folder.rglob("question.jsonl"))]
    found += [_queries(path) for path in sorted(folder.rglob("output_queries*.json"))]
    found += [_instructions(path) for path in sorted(folder.rglob("model_outputs.json"))]
    return (output for outputs in found for output in outputs if (output.text + output.reasoning).strip())


def _benchmark(questions):
    prompts = {_key(row): row.get("turns") or [row["prompt"]] for row in _rows(questions)}
    for path in sorted(questions.parent.glob("model_answer/**/*.jsonl")):
        for row in _rows(path):
            turns = row["choices"][0]["turns"] if "choices" in row else [row["messages"][-1]["content"]]
            messages = []
            for number, (prompt, turn) in enumerate(zip(prompts.get(_key(row), ()), turns, strict=False)):
                messages = [*messages, {"role": "user", "content": _text(prompt)}]
                yield Output(f"{path}:{_key(row)}.{number}", messages, _text(turn))
                messages = [*messages, {"role": "assistant", "content": _text(turn)}]


def _queries(path):
    for row in json.loads(path.read_bytes())["results"]:
        messages, thoughts = [{"role": "user", "content": row["prompt"]}], dict(enumerate(row.get("thinking") or ()))
        for number, text in enumerate(row["output"]):
            yield Output(f"{path}:{row['prompt_id']}.{number}", messages, _text(text), _text(thoughts.get(number)))


def _instructions(path):
    for number, row in enumerate(json.loads(path.read_bytes())):
        yield Output(f"{path}:{number}", [{"role": "user", "content": row["instruction"]}], _text(row["output"]))


def _rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def _key(row):
    return row.get("question_id", row.get("uid"))


def _text(turn):
    text = turn.get("content", turn.get("answer")) if isinstance(turn, dict) else turn
    return text if isinstance(text, str) else ""
