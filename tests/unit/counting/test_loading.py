import asyncio
import json
import re
import shutil
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, nullcontext

import pytest
from tokenizers import Tokenizer, processors

from inferenceguard_filters.budget import library
from inferenceguard_filters.counting import loader
from inferenceguard_filters.counting.vocabulary import LoadError, Source
from inferenceguard_filters.workers.process import WorkerError
from rigs.client import CHAT, question
from rigs.counting import admitting, counts, policy, stub, until
from rigs.smollm import tokenizer_folder


def _copy(folder, **config):
    shutil.copytree(tokenizer_folder(), folder, dirs_exist_ok=True)
    file = folder / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | config))
    return folder


@pytest.fixture(scope="module")
def with_bos(tmp_path_factory):
    folder = _copy(tmp_path_factory.mktemp("bos"), tokenizer_class="PreTrainedTokenizerFast")
    (folder / "config.json").unlink()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing("<|im_start|> $A", special_tokens=[("<|im_start|>", 1)])
    tokenizer.enable_truncation(1)
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


@pytest.mark.parametrize(
    ("engine", "path", "request_", "bos"),
    [
        ("vLLM", CHAT, question(" tide"), 1),
        ("vLLM", CHAT, question(" tide", add_special_tokens=True), 2),
        ("vLLM", "/v1/responses", {"input": " tide"}, 2),
        ("vLLM", "/v1/completions", {"prompt": " tide"}, 1),
        ("vLLM", "/v1/completions", {"prompt": " tide", "add_special_tokens": False}, 0),
        ("SGLang", CHAT, question(" tide", add_special_tokens=True), 1),
        ("llama.cpp", CHAT, question(" tide"), 1),
        ("NeMo", CHAT, question(" tide"), 0),
    ],
)
@pytest.mark.thorough
def test_each_route_has_its_own_number_of_bos_tokens(with_bos, engine, path, request_, bos):
    guard = policy(engine=engine, tokenizer=with_bos, chat_template="{{ bos_token }}{{ messages[0].content }}")
    (count,) = counts(guard, request_, path)
    assert (count.exact, count.low) == (True, bos + 1)


def test_a_bad_folder_is_named_with_its_fix(tmp_path):
    with pytest.raises(LoadError, match="no such folder"):
        loader.load(str(tmp_path / "missing"), False)
    with pytest.raises(LoadError, match=r"no tokenizer\.json"):
        loader.load(str(tmp_path), False)
    (_copy(tmp_path) / "tokenizer.json").write_text("{")
    with pytest.raises(LoadError, match="cannot be read"):
        loader.load(str(tmp_path), False)


def test_a_models_own_code_is_never_run(tmp_path):
    _copy(tmp_path, tokenizer_class="Own", auto_map={"AutoTokenizer": ["own.Own", None]})
    (tmp_path / "config.json").unlink()
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(LoadError, match="never run"):
        loader.load(str(tmp_path), False)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Points counting processes at an empty cache, and at the hub that the test names."""
    for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    return lambda address: monkeypatch.setenv("HF_ENDPOINT", f"http://{address}")


@pytest.mark.parametrize(
    ("code", "from_chart", "advice"),
    [
        ("RepoNotFound", "", "check the id, or set HF_TOKEN"),
        ("GatedRepo", "1", "accept its licence.* the chart's tokenizers.hubTokenSecret"),
    ],
)
async def test_the_hubs_refusal_is_explained_and_a_relative_folder_is_not_used(
    hub, monkeypatch, tmp_path, code, from_chart, advice
):
    monkeypatch.setenv("INFERENCEGUARD_FROM_CHART", from_chart)
    monkeypatch.chdir(_copy(tmp_path / "team" / "model").parents[1])
    guard = policy(tokenizer="team/model")
    async with stub(401, {}, {"x-error-code": code}) as server:
        hub(server.address)
        async with admitting(guard) as admitter:
            state = admitter.state(guard)
    assert state.reason == "TokenizerFailed"
    assert re.fullmatch(f"Cannot count with the tokenizer team/model: [^.]*{advice}[^.]*\\.", state.message)


@pytest.mark.thorough
async def test_a_cached_tokenizer_loads_while_the_hub_hangs(hub, tmp_path):
    repository = tmp_path / "hub" / "models--team--model"
    _copy(repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    guard = policy(tokenizer="team/model")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub(f"127.0.0.1:{silent.getsockname()[1]}")
        async with admitting(guard) as admitter:
            assert admitter.state(guard).reason == "Exact"


@pytest.mark.thorough
async def test_a_failed_load_is_tried_again(tmp_path):
    guard = policy(tokenizer=str(tmp_path))
    async with admitting(guard) as admitter:
        assert admitter.state(guard).reason == "TokenizerFailed"
        _copy(tmp_path)
        await until(lambda: admitter.state(guard).reason == "Exact")


async def test_a_new_tokenizer_does_not_wait_behind_those_that_keep_failing(monkeypatch):
    seen = []

    async def fail_and_then_hang(_, load):
        seen.append(load)
        if seen.count(load) > 1:
            await asyncio.Event().wait()
        raise WorkerError("the hub is down")

    monkeypatch.setattr(library, "started", lambda _: nullcontext())
    monkeypatch.setattr(library, "exchange", fail_and_then_hang)
    monkeypatch.setattr(library, "_FIRST_RETRY_SECONDS", 0)
    *failing, new = (Source.of(policy(tokenizer=f"team/model-{number}").model) for number in range(10))
    async with AsyncExitStack() as stack, asyncio.timeout(30):
        stack.push_async_callback((tokenizers := library.Library(lambda: None)).close)
        await asyncio.gather(*(tokenizers.get(source).tried.wait() for source in failing))
        await until(lambda: len(seen) > len(failing))
        await tokenizers.get(new).tried.wait()
    assert len(set(seen)) == 10


def test_neither_the_processor_nor_a_counting_process_imports_transformers():
    modules = "inferenceguard_filters.processor.program, inferenceguard_filters.budget.worker"
    code = f"import sys, {modules}; print(*sys.modules)"
    assert "transformers" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
