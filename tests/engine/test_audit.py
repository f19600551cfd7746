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
    assert passed == {"answer", "stream", "json_schema", "window", "overflow", "truncation"}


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
