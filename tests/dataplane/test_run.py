"""`inferenceguard run` as a program: starting, refusing, reloading and stopping."""

import http.client
import json
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from rigs.client import CHAT, question
from rigs.engine import GOOD_TOKENS, Engine, chat_reply, chat_stream, empty, healthy, json_reply
from rigs.gateway import COMMAND, gateway, guard_document
from rigs.processes import free_port, wait_until
from rigs.replicas import Replica, null_content
from rigs.smollm import tokenizer_folder

OVER_BUDGET = question(max_tokens=600)


@pytest.fixture
def engine():
    with Engine() as running:
        yield running


def refusal(*flags):
    done = subprocess.run([*COMMAND, "run", *map(str, flags)], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    (message,) = done.stderr.splitlines()
    return message


def listen():
    return "--listen", f"127.0.0.1:{free_port()}"


def gone(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, processes))


def test_a_malformed_file_gets_one_message(engine, tmp_path):
    (tmp_path / "guard.yaml").write_text(json.dumps(guard_document({"budget": {"onOverflw": "Clamp"}})))
    message = refusal("-f", tmp_path / "guard.yaml", "--upstream", engine.url, *listen())
    assert message.endswith("guard.yaml: spec.budget.onOverflw is not a field: did you mean onOverflow?")


def test_an_unknown_tokenizer_gets_one_message(engine):
    message = refusal("--tokenizer", "inferenceguard-tests/no-such-model", "--upstream", engine.url, *listen())
    assert "tokenizer" in message
    assert "inferenceguard-tests/no-such-model" in message


def test_a_busy_port_gets_one_message(engine):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        message = refusal("--upstream", engine.url, "--listen", f"127.0.0.1:{busy.getsockname()[1]}")
    assert message.endswith("Address already in use. Choose another with --listen.")


def test_a_dead_upstream_gets_one_message():
    url = f"http://127.0.0.1:{free_port()}"
    assert f"Cannot reach {url}: connection refused. Start the model server" in refusal("--upstream", url, *listen())


def test_with_no_file_it_asks_the_engine():
    model = {"id": "demo", "owned_by": "vllm", "root": str(tokenizer_folder()), "max_model_len": 512}
    with Engine(models=[model]) as engine:
        listing = engine.pages["/v1/models"]
        engine.pages["/v1/models"] = lambda request: (
            listing if request.headers.get("authorization") == "Bearer sesame" else json_reply({}, 401)
        )
        upstream = engine.url.replace("127.0.0.1", "localhost") + "/v1"
        with gateway(upstream, use_file=False, env={"INFERENCEGUARD_API_KEY": "sesame"}) as running:
            assert "maximum context length is 512 tokens" in running.ask(OVER_BUDGET).json["error"]["message"]
            assert running.ask(question()).status == 200
            assert "authorization" not in engine.received[0].headers
            assert running.ask(question(), "/invocations").code == "path_not_found"
            assert "sesame" not in running.program.output()


def test_it_names_what_is_missing_and_still_judges_answers(engine):
    engine.pages["/v1/models"] = json_reply({}, 401)
    engine.play(empty)
    with gateway(engine, use_file=False) as running:
        for fix in ("INFERENCEGUARD_API_KEY", "--tokenizer", "--context-length"):
            assert fix in running.program.output()
        assert running.ask(question()).code == "empty_response"


@pytest.mark.thorough
def test_flags_win_over_the_file(engine):
    with gateway(engine, flags=["--context-length", "512"]) as running:
        assert running.ask(OVER_BUDGET).code == "context_length_exceeded"


@pytest.mark.spec({"model": {"contextLength": 512}})
@pytest.mark.parametrize(
    "edit",
    [
        pytest.param("spec: [", id="not-yaml"),
        pytest.param(json.dumps(guard_document({"model": {"tokenizer": "inferenceguard-tests/none"}})), id="tokenizer"),
        pytest.param(json.dumps(guard_document({"model": {"tokenizer": "~models/llama"}})), id="no-such-user"),
        pytest.param(json.dumps(guard_document({"model": {"tokenizer": "./" + "x" * 300}})), id="name-too-long"),
        pytest.param("kind: !!timestamp soon", id="parser-raises-attribute-error"),
    ],
)
def test_a_bad_edit_keeps_the_last_good_guard(single, edit):
    good, warnings = single.file.read_text(), single.program.output().count("last good guard")
    single.file.write_text(edit)
    wait_until(lambda: single.program.output().count("last good guard") > warnings, "the warning")
    assert single.ask(question(" tide" * 400, max_tokens=200)).code == "context_length_exceeded"
    reloads = single.program.output().count("Reloaded")
    single.file.write_text(good)
    wait_until(lambda: single.program.output().count("Reloaded") > reloads, "word that the file is good again")


@pytest.mark.spec({"hostnames": ["a.example.com"]})
def test_a_field_that_run_ignores_is_named(single):
    assert "hostnames and targetRefs have no effect" in single.program.output()
    assert single.ask(question()).status == 200


@pytest.mark.spec({"responses": {"resume": True, "retries": 0}})
def test_resuming_with_no_retry_is_named(single):
    assert "responses.resume has no effect" in single.program.output()


def test_an_upstream_gets_traffic_only_while_it_listens(engine):
    port = free_port()
    with gateway(engine, f"http://127.0.0.1:{port}", spec={"responses": {"retries": 0}}) as running:
        assert [running.ask(question()).status for _ in range(4)] == [200] * 4
        with Engine(address=("127.0.0.1", port)) as late:
            wait_until(lambda: running.ask(question()).status == 200 and late.received, "traffic on the late upstream")


def test_a_drain_that_runs_out_of_time_says_so(engine):
    over = threading.Event()
    engine.play(lambda request: over.wait(60) and healthy(request))
    with gateway(engine, flags=("--drain-seconds", "1")) as running, ThreadPoolExecutor(1) as pool:
        pool.submit(running.ask, question())
        wait_until(lambda: engine.received, "the request")
        running.program.process.terminate()
        running.program.process.wait(60)
        over.set()
        assert "raise --drain-seconds" in running.program.output()


def test_an_edit_does_not_break_a_live_stream(single):
    edit = {"failurePolicy": "FailClosed", "responses": {"retries": 2}}
    reply = chat_stream([*GOOD_TOKENS, lambda: single.configure(edit), *GOOD_TOKENS])
    single.engines[0].play(reply)
    assert single.ask(question(stream=True)).body == reply.body


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.thorough
def test_a_signal_drains_and_leaves_no_process(engine, number):
    begun, resume = threading.Event(), threading.Event()
    reply = chat_stream([*GOOD_TOKENS, lambda: resume.wait(60), *GOOD_TOKENS])
    engine.play(reply)
    with gateway(engine) as running, ThreadPoolExecutor() as pool:
        children = running.children()
        answer = pool.submit(running.ask, question(stream=True), on_piece=lambda _: begun.set())
        assert begun.wait(60)
        running.program.process.send_signal(number)
        wait_until(lambda: running.ask(method="GET", path="/health").cut, "new connections to be refused")
        resume.set()
        assert (answer.result().body, answer.result().cut) == (reply.body, False)
        assert running.program.process.wait(60) == 0
        assert "Traceback" not in running.program.output()
        wait_until(lambda: gone(children), "the children to end")


def connect(running):
    return http.client.HTTPConnection(running.url.removeprefix("http://"), timeout=60)


def post(connection, request):
    connection.request("POST", CHAT, json.dumps(request), {"content-type": "application/json"})
    return connection.getresponse()


def test_a_drain_refuses_requests_on_open_connections_and_still_retries_those_that_it_took():
    arrived, resume = threading.Event(), threading.Event()

    def empty_at_first(request):
        if arrived.is_set():
            return healthy(request)
        arrived.set()
        resume.wait(60)
        return empty(request)

    with Engine() as one, Engine() as other, gateway(one, other) as running, ThreadPoolExecutor() as pool:
        idle = connect(running)
        assert post(idle, question()).read() == chat_reply("".join(GOOD_TOKENS)).body
        one.play(empty_at_first)
        other.play(empty_at_first)
        taken = pool.submit(running.ask, question())
        assert arrived.wait(60)
        running.begin_drain()
        late = post(idle, question())
        assert (late.status, late.getheader("connection")) == (503, "close")
        assert json.load(late)["error"]["code"] == late.getheader("x-inferenceguard-error") == "guard_unavailable"
        resume.set()
        assert (taken.result().status, taken.result().headers["connection"]) == (200, "close")
        assert (len(one.received), len(other.received)) == (1, 1)
        assert running.program.process.wait(60) == 0


@pytest.mark.thorough
def test_a_drain_waits_for_a_slow_reader(engine):
    """The request has ended for Envoy, while much of its answer is still in Envoy's buffer."""
    engine.pages["/health"] = reply = json_reply("x" * (6 << 20))
    with gateway(engine) as running:
        connection = connect(running)
        connection.request("GET", "/health")
        response = connection.getresponse()
        running.begin_drain()
        with pytest.raises(subprocess.TimeoutExpired):
            running.program.process.wait(2)
        assert response.read() == reply.body
        assert running.program.process.wait(60) == 0


@pytest.mark.thorough
def test_a_dead_envoy_is_replaced_and_takes_no_request_until_it_can_be_judged(engine):
    engine.play(empty)
    with gateway(engine) as running:
        first, processor = running.envoy(), running.processor()
        processor.suspend()
        first.kill()
        running.program.wait_until(lambda: "Envoy stopped with signal SIGKILL" in running.program.output(), "the log")
        wait_until(lambda: [one for one in running.children() if one.name() == "envoy" and one != first], "another")
        # Envoy would listen once its first health check had timed out, after 2 s.
        with pytest.raises(AssertionError, match="for an answer"):
            wait_until(lambda: running.ask(question()).status, "an answer", timeout=5)
        processor.resume()
        wait_until(lambda: running.ask(question()).status, "an answer")
        assert running.metric("inferenceguard_faults_total", code="empty_response") == len(engine.received) == 1
        assert running.failed_open() == 0

        running.program.wait_until(lambda: "serving again" in running.program.output(), "the log")
        running.envoy().kill()
        running.configure({"budget": {"maxOutputTokens": 100}})
        assert wait_until(lambda: running.ask(OVER_BUDGET).code, "the edit") == "max_tokens_exceeded"
        pauses = [line["message"].split(" in ")[1] for line in running.log_lines() if line["level"] == "error"]
        assert pauses == ["0.1 s.", "0.2 s."]


@pytest.mark.thorough
def test_it_gives_up_with_the_cause_when_no_new_envoy_can_start(engine):
    with gateway(engine) as running:
        command = running.envoy().cmdline()
        Path(command[command.index("-c") + 1]).write_text("{")
        running.envoy().kill()
        assert running.program.process.wait(120) == 1
        *_, message = running.program.output().splitlines()
        assert message.startswith(f"inferenceguard: Envoy cannot start: {command[0]} stopped with status 1.")
        assert running.program.output().count("Starting another") == 5


@pytest.mark.thorough
def test_the_health_settings_of_a_refused_file_have_no_effect(tmp_path):
    quick = {"action": "Quarantine", "interval": "200ms"}
    refused = {"health": {"action": "Report"}, "model": {"tokenizer": str(tmp_path)}}
    with (
        Replica() as good,
        Replica(null_content) as bad,
        gateway(good, bad, spec={"health": quick}, flags=["--workers", "2"]) as running,
    ):
        wait_until(lambda: running.metric("inferenceguard_groups", state="Quarantined"), "the quarantine")
        running.file.write_text(json.dumps(guard_document(refused)))
        wait_until(lambda: "The last good guard stays" in running.program.output(), "the refusal")
        assert running.metric("inferenceguard_groups", state="Quarantined") == 1
        assert [running.ask(question()).status for _ in range(4)] == [200] * 4
        assert bad.received == []


@pytest.mark.thorough
def test_even_sigkill_leaves_no_process(engine):
    with gateway(engine) as running:
        children = running.children()
        running.program.process.kill()
        assert len(children) >= 2
        wait_until(lambda: gone(children), "the children to end")


@pytest.mark.thorough
def test_workers_share_the_streams_and_a_quota_and_their_metrics_add_up(engine):
    engine.play(empty)
    quota = {"name": "teams", "key": {"header": "x-team"}, "tokens": 3000, "per": "1h"}
    with gateway(engine, spec={"quotas": [quota]}, flags=["--workers", "2"]) as running:
        assert {running.ask(question()).code for _ in range(100)} == {"empty_response"}
        for name in ("inferenceguard_requests_total", "inferenceguard_faults_total"):
            shares = [running.metric(name, worker=worker) for worker in "01"]
            assert sum(shares) == 100
            assert min(shares) >= 25, name
        engine.play(chat_reply("Yes.", usage=(35, 965)))
        assert [running.ask(question(max_tokens=900)).status for _ in range(20)] == [200] * 3 + [429] * 17
