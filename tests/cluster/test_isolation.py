"""Many guards on one gateway, and what keeps one namespace from another's traffic, Secrets and files."""

import base64
import json
from functools import partial

import grpc
import pytest

from inferenceguard_filters.contract import reports
from inferenceguard_operator.kube.certificates import issue
from rigs.client import ask, question
from rigs.engine import answer_with, json_reply
from rigs.manifests import condition, endpoint_slice, guard, service, status_when
from rigs.processes import CommandFailed, wait_until

pytestmark = pytest.mark.thorough


def says(word):
    return answer_with(["I", " am", f" {word}"])


def answered_by(url, model, host="gateway.example", **fields):
    seen = ask(url, question(model=model, **fields), headers={"host": host})
    assert seen.code or seen.status == 200, seen
    return seen.code or seen.json["choices"][0]["message"]["content"].removeprefix("I am ")


def listed(url, host="gateway.example"):
    return [model["id"] for model in ask(url, path="/v1/models", method="GET", headers={"host": host}).json["data"]]


def test_host_and_model_choose_the_guard(cluster, install, team, engine):
    space = team()
    guards = [
        ("first", "org/alpha", []),
        ("second", 'be"ta %REQ(x)%', []),
        ("hosted", "org/alpha", ["llm.example.com"]),
        ("wild", "gamma", ["*.example.org"]),
        ("wilder", "delta", ["*.example.org"]),
    ]
    for name, model, _ in guards:
        install.serve(space, name, engine(model, says(name)))
    cluster.apply(*(guard(space, name, hostnames=hostnames) for name, _, hostnames in guards))
    for name, _, _ in guards:
        status_when(cluster, space, name, Accepted="Accepted", Programmed="Programmed", Counting="Exact")

    expected = {
        ("org/alpha", "gateway.example"): "first",
        ('be"ta %REQ(x)%', "gateway.example"): "second",
        ("gamma", "gateway.example"): "model_not_found",
        ("org/alpha", "LLM.example.com:8443"): "hosted",
        ("anything", "llm.example.com"): "hosted",
        ("gamma", "a.example.org"): "wild",
        ("delta", "a.b.example.org"): "wilder",
        ("org/alpha", "a.example.org"): "first",
        ("anything", "a.example.org"): "model_not_found",
    }
    assert {case: answered_by(install.url, *case) for case in expected} == expected
    assert listed(install.url) == ['be"ta %REQ(x)%', "org/alpha"]
    assert listed(install.url, "a.example.org") == ["delta", "gamma"]
    assert ask(install.url, path="/v1/models/org/alpha", method="GET").json["id"] == "org/alpha"
    assert ask(install.url, question(model="org/alpha"), path="/sleep").code == "path_not_found"
    nameless = [b"not json", b"", b"[]", b"3", b"{}", b'{"model": {}}', b'{"model": null}', b'{"model": ""}']
    nameless += [json.dumps({"model": "m" * 5000}).encode()]
    assert [ask(install.url, body).code for body in nameless] == ["model_not_found"] * len(nameless)
    assert answered_by(install.url, "org/alpha", text="tide " * 5000) == "context_length_exceeded"
    assert answered_by(install.url, "org/alpha", user="x" * (8 << 20)) == "first"


def _refusal(cluster, resource):
    try:
        cluster.kubectl("apply", "--dry-run=server", "-f", "-", input=json.dumps(resource))
    except CommandFailed as error:
        return str(error)
    return None


def test_a_claimed_name_stays_with_its_namespace(cluster, install, team, engine):
    ours, theirs, rival = team(), team(), engine("other", says("theirs"))
    install.serve(theirs, "old", rival)
    cluster.apply(guard(theirs, "old"))
    status_when(cluster, theirs, "old", Programmed="Programmed")
    install.serve(ours, "llama", engine("tides", says("ours")))
    cluster.apply(guard(ours, "llama"))
    status_when(cluster, ours, "llama", Programmed="Programmed")

    refusal = f'The model name "tides" on any host is already claimed by the guard {ours}/llama'
    for hostnames in ([], ["gateway.example"]):
        edit = guard(theirs, "old", model={"names": ["tides"]}, hostnames=hostnames)
        assert refusal in wait_until(partial(_refusal, cluster, edit), "the webhook to see the claim")

    # A host's only guard gets every request to it, but not by an edit that comes after another's claim.
    cluster.apply(guard(theirs, "old", hostnames=["gateway.example"]))
    assert status_when(cluster, theirs, "old", Programmed="Programmed")["claims"][0]["since"]
    assert [answered_by(install.url, name, "gateway.example") for name in ("tides", "other")] == ["ours", "theirs"]

    # The webhook cannot see a name that an engine announces, and this guard is the older of the two.
    install.serve(theirs, "renamed", engine("tides", says("theirs")))
    cluster.apply(guard(theirs, "old", "renamed"))
    status = status_when(cluster, theirs, "old", Ready="Ready")
    wait_until(lambda: refusal in notes(cluster, theirs, "old"), "the note")
    assert answered_by(install.url, "tides") == "ours"
    assert answered_by(f"http://127.0.0.1:{status['gatewayPort']}", "tides") == "theirs"

    cluster.kubectl("delete", "ig", "llama", "-n", ours)
    wait_until(lambda: refusal not in notes(cluster, theirs, "old"), "the name to be free")
    wait_until(lambda: answered_by(install.url, "tides") == "theirs", "the name to change hands")


def notes(cluster, namespace, name):
    return " ".join(cluster.get("ig", name, namespace=namespace)["status"].get("notes", ()))


def test_only_a_labelled_secret_of_the_same_namespace_is_used(cluster, install, team, engine):
    ours, theirs, keys = team(), team(), {}
    for space in (ours, theirs):
        replica, keys[space] = engine(space), []

        def models(request, seen=keys[space], page=replica.pages["/v1/models"]):
            seen.append(request.headers.get("authorization"))
            return page if seen[-1] == "Bearer s3cret" else json_reply({}, 401)

        replica.pages["/v1/models"] = models
        install.serve(space, "llama", replica)
        cluster.apply(guard(space, "llama", backend={"apiKeySecretRef": {"name": "engine"}}))
    cluster.kubectl("create", "secret", "generic", "engine", "-n", ours, "--from-literal=api-key=s3cret\n")
    status = status_when(cluster, ours, "llama", Accepted="SecretNotFound", Programmed="PartiallyProgrammed")
    assert "with the label inferenceguard.io/api-key=true" in condition(status, "Accepted")["message"]
    assert set(keys[ours]) == {None}

    cluster.kubectl("label", "secret", "engine", "-n", ours, "inferenceguard.io/api-key=true")
    status = status_when(cluster, ours, "llama", Accepted="Accepted", Counting="Exact")
    status_when(cluster, theirs, "llama", Accepted="SecretNotFound", Programmed="PartiallyProgrammed")
    assert set(keys[theirs]) == {None}
    logs = [operator.program.output() for operator in install.operators]
    assert "s3cret" not in json.dumps([status, logs, install.admin("/config_dump")])


def test_backends_are_pods_of_the_same_namespace(cluster, install, team, engine):
    ours, theirs, replica = team(), team(), engine("tides")
    install.serve(ours, "llama", replica)
    borrowed = endpoint_slice(theirs, "borrowed", "borrowed", replica.server_port, ["llama-0"])
    borrowed["endpoints"][0]["targetRef"]["namespace"] = ours
    cluster.apply(service(theirs, "borrowed"), borrowed, guard(theirs, "borrowed"), guard(theirs, "alias"))
    cluster.apply(service(theirs, "alias", type="ExternalName", externalName=f"llama.{ours}.svc"))
    assert status_when(cluster, theirs, "borrowed", Accepted="Accepted")["readyReplicas"] == 0
    status = status_when(cluster, theirs, "alias", Accepted="Invalid")
    assert "is an ExternalName" in condition(status, "Accepted")["message"]


def test_an_engine_cannot_name_a_folder_outside_the_root(cluster, install, team, engine):
    space = team()
    install.serve(space, "llama", engine("tides", root=str(install.folder / "tls")))
    cluster.apply(guard(space, "llama"))
    status = status_when(cluster, space, "llama", Programmed="Programmed")
    assert any(note.startswith("The engine's tokenizer is not a Hugging Face id or") for note in status["notes"])
    wait_until(lambda: condition(status_when(cluster, space, "llama"), "Counting")["status"] != "Unknown", "a report")
    assert condition(status_when(cluster, space, "llama"), "Counting")["reason"] != "TokenizerFailed"


def test_somebody_elses_service_is_left_alone(cluster, team):
    space = team()
    cluster.apply(service(space, "llama-guarded", selector={"app": "mine"}), guard(space, "llama"))
    wait_until(lambda: "is not this guard's" in str(status_when(cluster, space, "llama")["notes"]), "the note")
    assert "address" not in status_when(cluster, space, "llama")
    assert cluster.get("service", "llama-guarded", namespace=space)["spec"]["selector"] == {"app": "mine"}
    assert cluster.get("endpointslices", namespace=space) == []


def test_xds_takes_only_the_gateways_certificate(cluster, install):
    data = cluster.get("secret", "inferenceguard-gateway-tls", namespace="inferenceguard")["data"]
    ca, key, certificate = (base64.b64decode(data[name]) for name in ("ca.crt", "tls.key", "tls.crt"))
    stranger, target = issue("localhost"), f"localhost:{install.operators[0].xds_port}"

    def report(*pair):
        with grpc.secure_channel(
            target, grpc.ssl_channel_credentials(ca, *pair), [("grpc.enable_http_proxy", 0)]
        ) as to:
            send = to.unary_unary(f"/{reports.SERVICE}/{reports.METHOD}")
            return send(b'{"node": "test", "policy_version": ""}', timeout=30)

    assert report(key, certificate) == b""
    for pair in ((), (stranger["gateway.key"], stranger["gateway.crt"])):
        with pytest.raises(grpc.RpcError):
            report(*pair)
