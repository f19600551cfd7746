"""What both recorders share: the model, the templates and the files."""

import json
from collections import Counter
from pathlib import Path

from material import Json

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATA = Path(__file__).resolve().parents[2] / "tests" / "data" / "counts"
TEMPLATES = ["builtin", "llama3", "qwen", "mistral", "gemma"]


def template_file(template: str) -> str | None:
    return None if template == "builtin" else str(DATA / "templates" / f"{template}.jinja")


def refusal(status: int, message: str) -> Json:
    return {"prompt_tokens": None, "status": status, "error": " ".join(message.split())[:100]}


def read(name: str) -> list[Json]:
    return [json.loads(line) for line in (DATA / name).read_bytes().splitlines()]


def write(name: str, rows: list[Json], prompts: Path | None) -> None:
    """Writes the counts, and the decoded prompts to a folder of their own if one is given."""
    _write_lines(DATA / name, [{key: row[key] for key in row if key != "prompt"} for row in rows])
    if prompts:
        prompts.mkdir(parents=True, exist_ok=True)
        _write_lines(prompts / name, [{"id": row["id"], "prompt": row.get("prompt")} for row in rows])
    print(f"{name}: {dict(Counter(row.get('status', 200) for row in rows))} by status")


def _write_lines(path: Path, rows: list[Json]) -> None:
    # ASCII only: the texts hold U+2028 and U+0085, at which str.splitlines would cut a line.
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))
