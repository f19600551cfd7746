"""`backend.tls`, through the life of its Secret."""

import base64
import threading

import pytest

from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS, Engine, chat_stream
from rigs.manifests import condition, guard, status_when
from rigs.processes import wait_until
from rigs.tls import Issuer

TLS = {"caSecretRef": {"name": "engine-ca"}}


def secret(space, *files):
    metadata = {"name": "engine-ca", "namespace": space, "labels": {"inferenceguard.io/api-key": "true"}}
    data = {"ca.crt": base64.b64encode(b"".join(file.read_bytes() for file in files)).decode()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}


def test_nothing_is_sent_until_the_authority_is_known_and_no_stream_is_cut_when_it_changes(
    cluster, install, team, tmp_path
):
    space, old, new = team(), Issuer(tmp_path / "old"), Issuer(tmp_path / "new")
    name = f"llama.{space}.svc"
    with old.secure(Engine(), name) as engine:
        install.serve(space, "llama", engine)
        cluster.apply(guard(space, "llama", backend={"tls": TLS}))
        status = status_when(cluster, space, "llama", Accepted="SecretNotFound", Programmed="PartiallyProgrammed")
        url = f"http://127.0.0.1:{status['gatewayPort']}"
        assert (ask(url, question()).code, engine.received, engine.canaries) == ("no_healthy_replica", [], [])

        key = old.files(name)[1]
        cluster.apply(secret(space, key))
        status = status_when(cluster, space, "llama", Accepted="Invalid")
        assert "must hold certificates in PEM" in condition(status, "Accepted")["message"]

        cluster.apply(secret(space, old.ca_file, key))
        wait_until(lambda: ask(url, question()).status == 200, "an answer")
        wait_until(lambda: status_when(cluster, space, "llama")["discovered"].get("names"), "discovery")
        assert set(engine.server_names) == {name}
        assert "PRIVATE KEY" not in install.admin("/config_dump")

        rotated = threading.Event()
        engine.play(chat_stream([*GOOD_TOKENS, lambda: rotated.wait(120), " Yes."]))

        def rotate(_):
            if not rotated.is_set():
                engine.play(chat_stream(GOOD_TOKENS))
                new.secure(engine, name)
                cluster.apply(secret(space, new.ca_file))
                wait_until(lambda: ask(url, question(stream=True)).status == 200, "the new authority to be trusted")
                rotated.set()

        assert ask(url, question(stream=True), on_piece=rotate).body == chat_stream([*GOOD_TOKENS, " Yes."]).body


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("tls", "why"),
    [
        pytest.param(TLS | {"serverName": "other"}, "not valid for 'other'", id="another-name"),
        pytest.param({}, "unable to get local issuer certificate", id="the-systems-authorities"),
    ],
)
def test_status_says_why_a_certificate_is_refused(cluster, install, team, tmp_path, tls, why):
    space, issuer = team(), Issuer(tmp_path)
    with issuer.secure(Engine(), f"llama.{space}.svc") as engine:
        install.serve(space, "llama", engine)
        cluster.apply(
            secret(space, issuer.ca_file), guard(space, "llama", backend={"tls": tls}, health={"interval": "10s"})
        )
        status = status_when(cluster, space, "llama", Programmed="Programmed", Ready="Unreachable")
        assert why in condition(status, "Ready")["message"]
        assert any(why in note for note in status["notes"])
        seen = ask(f"http://127.0.0.1:{status['gatewayPort']}", question())
        assert (seen.code, engine.received, engine.canaries) == ("no_healthy_replica", [], [])

        cluster.apply(guard(space, "llama", backend={"tls": TLS}, health={"interval": "10s"}))
        wait_until(lambda: engine.canaries, "a canary")
        status_when(cluster, space, "llama", Ready="Ready")
