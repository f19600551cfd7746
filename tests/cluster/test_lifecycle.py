import signal
import socket

import pytest

from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS, empty
from rigs.install import NAMESPACE, RELEASE
from rigs.manifests import condition, endpoint_slice, guard, status_when
from rigs.processes import wait_until
from rigs.streams import held_streams

TOO_LONG = "tide " * 5000


def own_url(status):
    return f"http://127.0.0.1:{status['gatewayPort']}"


def test_envoy_follows_a_guard_as_it_is_applied_changed_and_deleted(cluster, install, team, engine):
    space, good, bad = team(), engine("tides"), engine("tides", empty)
    install.serve(space, "llama", good, bad)
    cluster.apply(guard(space, "llama"))
    status = status_when(cluster, space, "llama", Accepted="Accepted", Programmed="Programmed", Counting="Exact")
    assert status["address"] == f"http://llama-guarded.{space}.svc:8000"
    assert status["claims"] == [{"hostname": "*", "models": ["tides"]}]
    assert cluster.kubectl("get", "ig", "-n", space).split()[8:14] == ["llama", "Enforce", "True", "2", "4096", "Exact"]
    for url in (install.url, own_url(status)):
        assert ask(url, question(TOO_LONG, model="tides")).code == "context_length_exceeded"
        answers = [ask(url, question(model="tides"), headers={"host": "any.example"}).json for _ in range(3)]
        assert {answer["choices"][0]["message"]["content"] for answer in answers} == {"".join(GOOD_TOKENS)}
    assert bad.received

    cluster.kubectl("delete", "endpointslice", "llama-1", "-n", space)
    wait_until(lambda: status_when(cluster, space, "llama")["readyReplicas"] == 1, "one replica")
    with held_streams(good, [install.url, own_url(status)], "tides"):
        cluster.apply(guard(space, "llama", mode="Observe"))
        status_when(cluster, space, "llama", Programmed="Programmed")
        assert ask(install.url, question(TOO_LONG, model="tides")).status == 200

        cluster.kubectl("delete", "ig", "llama", "-n", space)
        wait_until(lambda: ask(install.url, question(model="tides")).code == "model_not_found", "the route to go")
        wait_until(lambda: f"guard/{space}/llama" not in install.admin("/clusters"), "the cluster to go")
    assert cluster.get("endpointslice", "llama-guarded", namespace=space) is None
    assert "Programmed" in {event["reason"] for event in cluster.get("events", namespace=space)}


def test_a_guards_service_follows_the_gateways_pods(cluster, install, team):
    space = team()
    cluster.apply(guard(space, "llama"))
    port = status_when(cluster, space, "llama", Accepted="TargetNotFound", Ready="NotAccepted")["gatewayPort"]

    def mirrored():
        found = cluster.get("endpointslice", "llama-guarded", namespace=space) or {}
        return [(end["addresses"], found["ports"][0]["port"]) for end in found.get("endpoints") or ()]

    cluster.apply(endpoint_slice(NAMESPACE, "gateway", f"{RELEASE}-gateway", 8080, ["one", "two"]))
    wait_until(lambda: mirrored() == [(["192.0.2.1"], port), (["192.0.2.2"], port)], "both pods")
    cluster.apply(endpoint_slice(NAMESPACE, "gateway", f"{RELEASE}-gateway", 8080, ["one"]))
    wait_until(lambda: mirrored() == [(["192.0.2.1"], port)], "one pod")
    (owner,) = cluster.get("service", "llama-guarded", namespace=space)["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["name"]) == ("InferenceGuard", "llama")


@pytest.mark.thorough
def test_a_route_waits_until_the_processor_holds_its_policy(cluster, install, team, engine):
    space = team()
    install.serve(space, "llama", engine("tides"))
    wait_until(lambda: "guard/" not in install.admin("/clusters"), "the guards of other tests to go")
    install.processor.process.send_signal(signal.SIGSTOP)
    try:
        cluster.apply(guard(space, "llama"))
        wait_until(lambda: f"guard/{space}/llama" in install.admin("/clusters"), "the cluster")
        assert space not in install.admin("/config_dump?resource=dynamic_route_configs")
    finally:
        install.processor.process.send_signal(signal.SIGCONT)
    status_when(cluster, space, "llama", Programmed="Programmed")
    assert space in install.admin("/config_dump?resource=dynamic_route_configs")
    wait_until(lambda: ask(install.url, question(TOO_LONG)).status == 400, "Envoy to trust the processor again")


@pytest.mark.thorough
def test_a_nack_shows_on_the_guard_that_caused_it_and_no_other(cluster, install, team, engine):
    space = team()
    install.serve(space, "llama", engine("tides"))
    cluster.apply(guard(space, "blocked", "llama", model={"names": ["blocked"]}))
    status_when(cluster, space, "blocked", Programmed="Programmed")
    with socket.create_server(("127.0.0.1", 29999)):
        change = '{"status": {"gatewayPort": 29999}}'
        cluster.kubectl("patch", "ig/blocked", "-n", space, "--subresource=status", "--type=merge", "-p", change)
        status = status_when(cluster, space, "blocked", Programmed="Refused")
        assert "Address already in use" in condition(status, "Programmed")["message"]

        cluster.apply(guard(space, "llama"))
        status = status_when(cluster, space, "llama", Programmed="Programmed")
        wait_until(lambda: ask(own_url(status), question()).status == 200, "the other guard to serve")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
@pytest.mark.thorough
def test_losing_the_leader_loses_no_stream_and_nothing_learned(how, cluster, install, team, engine):
    space, replica = team(), engine("tides")
    install.serve(space, "llama", replica)
    install.serve(space, "idle", engine("asleep", max_model_len=2048))
    cluster.apply(guard(space, "llama"), guard(space, "idle"))
    status = status_when(cluster, space, "llama", Programmed="Programmed", Counting="Exact")
    status_when(cluster, space, "idle", Programmed="Programmed")
    cluster.kubectl("delete", "endpointslice", "idle-0", "-n", space)
    leader = install.leading()

    with held_streams(replica, [install.url, own_url(status)], "tides"):
        leader.program.process.send_signal(how)
        assert leader.program.process.wait(60) == (0 if how == signal.SIGTERM else -how)
        assert ask(install.url, question(TOO_LONG, model="tides")).status == 400
        cluster.apply(guard(space, "llama", mode="Observe"))
        if leader is install.operators[0]:
            wait_until(lambda: ask(install.url, question(TOO_LONG, model="tides")).status == 200, "the follower")
        install.start_operator(leader)
        status_when(cluster, space, "llama", Programmed="Programmed")
        assert ask(install.url, question(TOO_LONG, model="tides")).status == 200

    idle = status_when(cluster, space, "idle", Programmed="Programmed")
    assert (idle["readyReplicas"], idle["contextLength"], idle["claims"][0]["models"]) == (0, 2048, ["asleep"])
    assert ask(install.url, question(model="asleep")).code == "no_healthy_replica"
