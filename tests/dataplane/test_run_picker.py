"""`inferenceguard run --picker`, with a stand-in for the picker."""

import json
import signal
import subprocess
import threading
from dataclasses import replace

import pytest

from rigs import replicas
from rigs.certificates import Authority
from rigs.client import question
from rigs.engine import GOOD_TOKENS, Engine, chat_stream
from rigs.gateway import COMMAND, gateway, guard_document
from rigs.picker import Choice, Picker
from rigs.processes import wait_until


@pytest.fixture
def tls(tmp_path):
    Authority(tmp_path).issue("picker")
    return tuple((tmp_path / f"picker.{kind}").read_bytes() for kind in ("key", "crt"))


def test_a_picker_over_tls_is_obeyed_and_offered_no_quarantined_replica(tls):
    spec = {"routing": "Affinity", "health": {"action": "Quarantine", "interval": "1s"}}
    with (
        replicas.Replica() as first,
        replicas.Replica() as second,
        replicas.Replica() as third,
        Picker(Choice([first, third]), tls) as picker,
        gateway(first, second, third, spec=spec, flags=("--picker", picker.url)) as running,
    ):

        def offered():
            assert running.ask(question()).json["choices"][0]["message"]["content"]
            return set(picker.asked[-1].offered)

        assert (offered(), len(first.received)) == ({first.address, second.address, third.address}, 1)
        wait_until(lambda: running.metric("inferenceguard_groups", state="Healthy") == 3, "the canaries")
        first.behaviour = replicas.null_content
        wait_until(lambda: offered() == {second.address, third.address}, "the quarantine")
        before = len(first.received)
        assert (offered(), len(first.received)) == ({second.address, third.address}, before)
        assert (picker.asked[-1].served, second.received) == (third.address, [])
        assert running.metric("envoy_cluster_membership_healthy") == 1

        whole, died = chat_stream(GOOD_TOKENS), threading.Event()
        held = replace(whole, pieces=[*whole.pieces[:3], lambda: died.wait(60), *whole.pieces[3:]])
        third.behaviour = lambda request: replicas.healthy(request) if replicas.is_canary(request) else held

        def kill_the_processor(_):
            if not died.is_set():
                running.processor().send_signal(signal.SIGKILL)
                died.set()

        seen = running.ask(question(stream=True), on_piece=kill_the_processor)
        assert (seen.body, seen.cut) == (whole.body, False)
        picker.play(Choice([second]))
        assert (running.ask(question()).status, len(second.received)) == (200, 1)


@pytest.mark.parametrize(
    ("host", "authority", "flags", "is_asked"),
    [
        pytest.param("localhost", ".", (), True, id="verified", marks=pytest.mark.thorough),
        pytest.param("localhost", "other", (), False, id="another-authority"),
        pytest.param("127.0.0.1", ".", (), False, id="another-name", marks=pytest.mark.thorough),
        pytest.param("localhost", "other", ("--self-signed-picker",), True, id="waived", marks=pytest.mark.thorough),
    ],
)
def test_with_a_ca_file_only_a_picker_with_the_right_certificate_sees_a_prompt(
    tls, tmp_path, host, authority, flags, is_asked
):
    (tmp_path / "other").mkdir()
    Authority(tmp_path / "other")
    with Engine() as engine, Picker(tls=tls) as picker:
        flags += ("--picker", f"https://{host}:{picker.port}", "--ca-file", str(tmp_path / authority / "ca.crt"))
        with gateway(engine, flags=flags) as running:
            assert (running.ask(question()).status, bool(picker.asked)) == (200, is_asked)
            assert ("certificate may have been refused" in running.program.output()) is not is_asked


@pytest.mark.thorough
def test_the_wrong_scheme_is_named_and_the_guards_failure_policy_decides(tls):
    with (
        Engine() as engine,
        Picker(tls=tls) as picker,
        gateway(engine, flags=("--picker", f"http://{picker.address}")) as running,
    ):
        assert "llm-d's needs https://" in running.program.output()
        assert running.ask(question()).status == 200
        assert running.metric("envoy_cluster_upstream_rq_retry_total", envoy_cluster_name="picking") == 1
        running.configure({"failurePolicy": "FailClosed"})
        assert running.ask(question()).code == "guard_unavailable"
        running.configure({"failurePolicy": "FailClosed", "mode": "Observe"})
        assert running.ask(question()).status == 200


@pytest.mark.thorough
def test_a_secret_that_cannot_be_read_is_noted(tls, tmp_path):
    spec = {"backend": {"pickerTls": {"caSecretRef": {"name": "ca"}}}}
    with Engine() as engine, Picker(tls=tls) as picker:
        flags = ("--picker", f"https://localhost:{picker.port}", "--ca-file", str(tmp_path / "ca.crt"))
        with gateway(engine, spec=spec, flags=flags) as running:
            assert "backend.pickerTls.caSecretRef has no effect" in running.program.output()
            assert (running.ask(question()).status, len(picker.asked)) == (200, 1)


def test_a_picker_cannot_be_both_verified_and_waived(tmp_path):
    (file := tmp_path / "guard.json").write_text(json.dumps(guard_document({"backend": {"pickerTls": {}}})))
    command = [*COMMAND, "run", "-f", file, "--upstream", "http://127.0.0.1:1", "--picker", "https://127.0.0.1:1"]
    result = subprocess.run([*command, "--self-signed-picker"], capture_output=True, text=True, timeout=120)
    assert (result.returncode, "Remove one of them" in result.stderr) == (1, True), result.stderr


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("grpc://127.0.0.1:9002", "only http:// and https://"),
        ("127.0.0.1:9002", "--picker 127.0.0.1:9002 needs https://"),
        ("other=https://127.0.0.1:9002", "No guard uses --picker"),
    ],
)
def test_a_bad_picker_is_refused(flag, message):
    command = [*COMMAND, "run", "--upstream", "http://127.0.0.1:1", "--picker", flag]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
