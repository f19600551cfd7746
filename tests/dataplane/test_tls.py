"""`run` before engines that speak TLS. Each has a certificate for its own name only."""

import contextlib
import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs.client import question
from rigs.engine import GOOD_TOKENS, Engine, Reply, chat_stream, chunk, empty, healthy, json_reply, stream_reply
from rigs.gateway import COMMAND, gateway, guard_document
from rigs.processes import free_port, wait_until
from rigs.tls import Issuer

NAMES = ("localhost", "127.0.0.1")


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    return Issuer(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def _running(issuer):
    with contextlib.ExitStack() as stack:
        engines = [stack.enter_context(issuer.secure(Engine(), name)) for name in NAMES]
        running = stack.enter_context(gateway(*engines, flags=("--ca-file", issuer.ca_file)))
        running.engines = engines
        yield running
        assert running.failed_open() == 0


@pytest.fixture
def running(_running, request):
    marker = request.node.get_closest_marker("spec")
    _running.configure(marker.args[0] if marker else None)
    for engine in _running.engines:
        engine.play(healthy)
    return _running


def assert_each_had_its_own_name(engines):
    for engine, sni in zip(engines, ("localhost", None), strict=True):
        assert {request.headers["host"] for request in engine.received} == {engine.url.removeprefix("https://")}
        assert not [name for one in engine.received for name in one.headers if name.startswith("x-inferenceguard")]
        assert set(engine.server_names) == {sni}


def test_traffic_and_canaries_reach_each_replica_under_its_own_name(running):
    for _ in range(4):
        seen = running.ask(question(stream=True), headers={"host": "mine.example"})
        assert seen.body == chat_stream(GOOD_TOKENS).body
    assert running.ask(method="GET", path="/v1/models").json["data"] == [{"id": "demo"}]
    wait_until(lambda: all(engine.canaries for engine in running.engines), "a canary on each replica")
    assert_each_had_its_own_name(running.engines)


@pytest.mark.spec({"routing": "Affinity"})
@pytest.mark.parametrize("bad", range(2))
def test_a_retry_is_verified_as_the_replica_that_gets_it(running, bad):
    """Under load Envoy sends a retry back to the idle, bad replica, and the processor moves it."""
    running.engines[bad].play(empty)
    running.engines[1 - bad].play(chat_stream(["The", " sea"] * 3, gap_seconds=0.05))
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda n: running.ask(question(f"Why {n}?", stream=True)), range(24)))
    assert {seen.status for seen in answers} == {200}
    assert_each_had_its_own_name(running.engines)


@pytest.mark.spec({"model": {"engine": "vLLM"}, "responses": {"resume": True}})
def test_a_stream_is_resumed(running):
    def script(request):
        if request.json.get("continue_final_message"):
            return chat_stream([" sea"])
        return stream_reply([chunk({"content": word}) for word in GOOD_TOKENS[:5]], then="reset")

    for engine in running.engines:
        engine.play(script)
        engine.probe_script = json_reply({}, 404)
    seen = running.ask(question(stream=True))
    assert (seen.error_event, b'"The"' in seen.body, b'" sea"' in seen.body) == (None, True, True)
    assert_each_had_its_own_name(running.engines)


def test_an_engines_redirect_leads_back_through_the_guard(running):
    for engine in running.engines:
        engine.play(Reply([], status=307, headers={"location": f"{engine.url}/v1/chat/completions/"}))
    assert running.ask(question()).headers["location"] == f"{running.url}/v1/chat/completions/"


def test_a_websocket_is_passed_on(running):
    for engine in running.engines:
        engine.pages["/v1/realtime"] = Reply([], status=101, headers={"connection": "Upgrade", "upgrade": "websocket"})
    with socket.create_connection(("127.0.0.1", int(running.url.rpartition(":")[2])), timeout=60) as link:
        link.sendall(b"GET /v1/realtime HTTP/1.1\r\nhost: a\r\nconnection: Upgrade\r\nupgrade: websocket\r\n\r\n")
        assert b"HTTP/1.1 101" in link.recv(4096)


@pytest.mark.parametrize(
    "path", ["direct", pytest.param("proxy", marks=pytest.mark.spec({"responses": {"resume": True}}))]
)
@pytest.mark.parametrize("fault", ["another-name", "another-authority"])
def test_a_replica_with_a_wrong_certificate_gets_no_request(running, issuer, tmp_path, fault, path):
    bad = running.engines[0]
    signer, name = (issuer, "mine.example") if fault == "another-name" else (Issuer(tmp_path), "localhost")
    signer.secure(bad, name)
    try:
        for connection in list(bad.connections):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        wait_until(lambda: not bad.connections, "its connections to close")
        tried = len(bad.server_names)

        def was_tried():
            assert running.ask(question(stream=True), headers={"host": "mine.example"}).status == 200
            return len(bad.server_names) > tried + 1

        wait_until(was_tried, "two handshakes with it")
        assert bad.received == []
    finally:
        issuer.secure(bad, "localhost")


@pytest.mark.thorough
@pytest.mark.parametrize("resume", [False, True])
def test_a_busy_engine_may_be_slow_to_shake_hands(issuer, resume):
    spec = {"responses": {"resume": resume}, "health": {"canaries": []}}
    with (
        issuer.secure(Engine(), "localhost") as engine,
        gateway(engine, spec=spec, flags=("--ca-file", issuer.ca_file)) as running,
    ):
        engine.socket.context.sni_callback = lambda *_: time.sleep(4)
        assert running.ask(question(stream=True)).body == chat_stream(GOOD_TOKENS).body


@pytest.mark.thorough
def test_a_guard_falls_back_from_a_replica_that_is_refused(issuer, tmp_path):
    """Envoy follows its own redirect by the caller's host, which must not have become the replica's."""
    first = guard_document({"hostnames": ["a.example"], "fallback": {"guard": "spare"}}, "first")
    spare = guard_document({"hostnames": ["b.example"], "model": {"names": ["spare"]}}, "spare")
    (file := tmp_path / "guards.yaml").write_text("\n---\n".join(map(json.dumps, (first, spare))))
    with issuer.secure(Engine(), "localhost") as secure, Engine() as plain:
        flags = ("-f", file, "--ca-file", issuer.ca_file)
        with gateway(f"first={secure.url}", f"spare={plain.url}", use_file=False, flags=flags) as running:
            issuer.secure(secure, "other.example")
            seen = running.ask(question(), headers={"host": "a.example"})
        assert (seen.status, seen.headers["x-inferenceguard-fallback"], secure.received) == (200, "spare", [])
        assert not [name for name in plain.received[0].headers if name.startswith("x-inferenceguard")]


@pytest.mark.thorough
def test_a_server_name_and_the_systems_authorities(issuer):
    spec = {"backend": {"tls": {"serverName": "llama.models.svc"}}}
    with issuer.secure(Engine(), "llama.models.svc") as engine:
        with gateway(f"https://{engine.address}", spec=spec, env={"SSL_CERT_FILE": str(issuer.ca_file)}) as running:
            assert running.ask(question()).status == 200
        assert set(engine.server_names) == {"llama.models.svc"}


@pytest.mark.thorough
def test_run_says_why_it_cannot_start(issuer, tmp_path):
    (tmp_path / "key.pem").write_bytes(issuer.files("localhost")[1].read_bytes())
    with issuer.secure(Engine(), "localhost") as engine:
        causes = {
            (): "is refused: unable to get local issuer certificate. Give its authority in --ca-file",
            ("--ca-file", tmp_path / "key.pem"): "must hold certificates in PEM",
            ("--ca-file", tmp_path / "none"): "no such file",
            ("--upstream", f"http://{engine.address}"): "all its upstreams must be https://",
            ("--upstream", f"{engine.url}/llama"): "has a path",
        }
        for flags, cause in causes.items():
            command = [*COMMAND, "run", "--listen", f"127.0.0.1:{free_port()}", "--upstream", engine.url, *flags]
            done = subprocess.run(command, capture_output=True, text=True, timeout=120)
            assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
