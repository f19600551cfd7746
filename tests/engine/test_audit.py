"""`inferenceguard audit` on real engines. The model is too small to call a tool, and that must raise no alarm."""

import pytest

from rigs.audit import audit
from rigs.llama import llama_server
from rigs.real import ollama, sglang, vllm

SLOW = ("--timeout-seconds", "280")


@pytest.mark.ollama
@pytest.mark.minutes
def test_ollamas_silent_truncation_is_found(replicas):
    found = audit(*replicas("ollama"), *SLOW)
    assert (found.status, found.failed) == (3, {"truncation"})
    assert found.server["advertised_window_tokens"] == ollama.WINDOW
    assert "OLLAMA_CONTEXT_LENGTH" in found["truncation"]["fix"]
    assert f"read only {ollama.WINDOW}" in found["truncation"]["detail"]


@pytest.mark.minutes
def test_a_sound_llama_server_raises_no_alarm():
    with llama_server(context_length=256) as url:
        found = audit(url, *SLOW)
    assert (found.status, found.failed) == (0, set()), found.checks
    passed = {check["name"] for check in found.checks if check["result"] == "passed"}
    # The cache's codes are random, and so small a model can say only some of them back.
    assert passed - {"cache"} == {"answer", "stream", "json_schema", "window", "overflow", "truncation"}


@pytest.mark.parametrize(
    ("engine", "window"),
    [
        pytest.param("vllm", vllm.WINDOW, marks=pytest.mark.vllm, id="vllm"),
        pytest.param("sglang", sglang.WINDOW, marks=pytest.mark.sglang, id="sglang"),
    ],
)
def test_a_sound_engine_raises_no_alarm(engine, window, replicas):
    found = audit(*replicas(engine), *SLOW)
    assert (found.status, found.failed) == (0, set()), found.checks
    assert {found[name]["result"] for name in ("window", "overflow", "truncation")} == {"passed"}
    assert found.server["advertised_window_tokens"] == window


@pytest.mark.minutes
def test_a_poisoned_llama_server_is_found():
    with llama_server(poisoned=True, context_length=1024) as url:
        found = audit(url, *SLOW)
    assert (found.status, found.failed, found["answer"].get("code")) == (3, {"answer"}, "token_loop"), found.checks


@pytest.mark.vllm
def test_only_the_poisoned_one_of_two_vllm_replicas_fails(replicas):
    sound, bad = replicas("vllm")
    with vllm.poisoned(bad):
        found = audit(sound, bad, *SLOW)
    failures = [(check["url"], check["name"]) for check in found.checks if check["result"] == "failed"]
    assert (found.status, failures) == (3, [(bad, "answer")]), found.checks


@pytest.mark.sglang
def test_sglang_that_was_told_to_truncate_is_found():
    with sglang.replicas("--allow-auto-truncate", "--context-length", 256) as (url,):
        found = audit(url, *SLOW)
    assert found.status == 3, found.checks
    assert found.failed <= {"overflow", "truncation"}
    assert all("--allow-auto-truncate" in found[name]["fix"] for name in found.failed), found.checks
