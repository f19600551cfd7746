import json

import pytest

from inferenceguard_cli.main import main
from rigs.client import question
from rigs.engine import Engine
from rigs.gateway import guard_document
from rigs.smollm import tokenizer_folder

LONG = "Summarise:" + " tide" * 4002


@pytest.fixture
def count(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(request, *flags):
        (tmp_path / "request.json").write_text(request if isinstance(request, str) else json.dumps(request))
        status = main(["count", "request.json", *flags])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


def test_a_clamp_is_explained(count):
    flags = ("--tokenizer", str(tokenizer_folder()), "--context-length", "4096", "--engine", "vllm@0.35.0")
    status, text = count(question(LONG, max_tokens=1024), *flags)
    assert status == 0
    assert text.splitlines() == [
        "API         chat",
        "Engine      vLLM 0.35.0",
        f"Tokenizer   {tokenizer_folder()}",
        "Window      4096 tokens",
        "Prompt      4036 tokens, exact",
        "  user      4006",
        "  the rest  30",
        "Output      max_tokens is 1024",
        "Room        60 tokens of output",
        "Verdict     passes with max_tokens set to 60",
    ]


def test_a_guards_file_is_read_and_a_doubt_is_named(count, tmp_path):
    (tmp_path / "guard.yaml").write_text(json.dumps(guard_document()))
    status, text = count({"input": LONG, "previous_response_id": "r", "max_output_tokens": 999}, "-f", "guard.yaml")
    assert status == 3
    assert "Not exact: the engine adds stored or converted input" in text
    assert "refused with 400 context_length_exceeded" in text


def test_the_window_is_asked_of_the_engine(count):
    with Engine(models=[{"id": "demo", "max_model_len": 8, "root": "/only/the/engine/has/this"}]) as engine:
        status, text = count({"prompt": [1, 2, 3], "max_tokens": 5}, "--upstream", engine.url)
    assert (status, text.splitlines()[-1]) == (0, "Verdict     fits")
    assert "Window      8 tokens" in text
    assert engine.received == []


@pytest.mark.parametrize(
    ("request_", "flags", "words"),
    [
        ("{", (), "is not JSON"),
        ([], (), "has no prompt"),
        (question(), (), "Give --tokenizer"),
        (question(), ("--path", "/metrics"), "not an inference route"),
        (question(), ("--engine", "vlm"), "Give one of: vLLM"),
        (question(), ("--tokenizer", "."), "no tokenizer.json"),
        ({"messages": 1}, ("--tokenizer", "."), "not a request of the chat API"),
    ],
)
def test_a_mistake_gets_one_line_with_its_fix(count, request_, flags, words):
    status, text = count(request_, *flags)
    assert (status, text.count("\n")) == (1, 1)
    assert words in text
