"""One release through its life, in order: installed, used, disturbed under live streams, and uninstalled."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rigs.client import ask, question
from rigs.engine import GOOD_TOKENS, chat_stream
from rigs.install import CHART, COMMAND, NAMESPACE, RELEASE
from rigs.manifests import guard, service, status_when
from rigs.node.release import (
    SHARED,
    TOO_LONG,
    add_envoy_gateway,
    create_team,
    engine_pod,
    envoy_gateway,
    has_left,
    image_flag,
    live_streams,
    pods,
    value_flags,
)
from rigs.processes import CommandFailed, output_of, wait_until

TEAM = "team-a"
OWN = f"http://llama-guarded.{TEAM}.svc:8000"

pytestmark = pytest.mark.timeout(600)


def helm(cluster, verb, *flags):
    # A user that the image does not know, as OpenShift assigns. The upgrade test runs as the default one.
    values = value_flags(cluster, podSecurityContext={"runAsUser": 1000680000, "runAsGroup": 0})
    # That test also has one worker, and rights in every namespace.
    values += [f"--set=gateway.workers=2,allowedNamespaces={{default,{TEAM}}}"]
    values += [image_flag(cluster.product_image), *flags]
    cluster.helm(verb, RELEASE, CHART, "--namespace", NAMESPACE, "--wait", "--timeout=5m", *values)


def llama(**spec):
    return guard(TEAM, "llama", health={"action": "Report"}, **spec)


@pytest.fixture(scope="module", autouse=True)
def release(cluster):
    create_team(cluster, TEAM)
    engines = [engine_pod(cluster, TEAM, script, "llama", "engine_pod.py", script) for script in ("healthy", "empty")]
    cluster.apply(service(TEAM, "llama", selector={"app": "llama"}), *engines)
    helm(cluster, "install", "--create-namespace")
    cluster.apply(llama())
    wait_until(lambda: status_when(cluster, TEAM, "llama", Counting="Exact")["readyReplicas"] == 2, "both replicas")
    assert status_when(cluster, TEAM, "llama", Programmed="Programmed")["address"] == OWN
    wait_until(lambda: ask(OWN, question()).status == 200, "the guard's Service")


@pytest.mark.parametrize("url", [OWN, SHARED], ids=["own", "shared"])
def test_a_service_gives_a_400_a_retried_answer_and_a_whole_stream(url):
    host = {"host": "llm.example.com"}
    refused = ask(url, TOO_LONG, headers=host)
    assert (refused.status, refused.code) == (400, "context_length_exceeded")
    for _ in range(4):
        answer = ask(url, question(model="tides"), headers=host).json
        assert answer["choices"][0]["message"]["content"] == "".join(GOOD_TOKENS)
        assert ask(url, question(model="tides", stream=True), headers=host).body == chat_stream(GOOD_TOKENS).body


def test_the_empty_replica_was_tried_and_only_public_ports_are_open(cluster):
    (gateway,) = pods(cluster, "gateway")
    address = gateway["status"]["podIP"]
    page = ask(f"http://{address}:9090", path="/metrics", method="GET").body
    assert [label in page for label in (b'code="empty_response"', b'worker="0"', b'worker="1"')] == [True] * 3
    assert b"envoy_server_live" in ask(f"http://{address}:9901", path="/stats/prometheus", method="GET").body
    assert ask(f"http://{address}:9901", path="/config_dump", method="GET").status == 404
    assert [ask(f"http://{address}:{port}", method="GET").status for port in (9002, 9101, 9900)] == [0, 0, 0]


def test_every_container_runs_as_a_user_that_the_image_does_not_know(cluster):
    for one in (*pods(cluster, "operator"), *pods(cluster, "gateway")):
        assert cluster.kubectl("exec", one["metadata"]["name"], "-n", NAMESPACE, "--", "id", "-u") == "1000680000\n"
        containers = (*one["status"].get("initContainerStatuses", ()), *one["status"]["containerStatuses"])
        assert {(container["ready"], container["restartCount"]) for container in containers} == {(True, 0)}


def test_the_webhook_answers_and_check_passes(cluster):
    with pytest.raises(CommandFailed, match="already claimed"):
        cluster.apply(guard("default", "second", model={"names": ["tides"]}))
    assert f"{TEAM}/llama" in output_of([*COMMAND, "check"], env=cluster.environment())


def test_a_group_that_goes_bad_is_restarted_whole(cluster):
    """Two groups of two pods, under the real StatefulSet controller, with a budget that allows one group."""

    def uids():
        found = cluster.get("pods", "--selector=app=big", namespace=TEAM)
        return {one["metadata"]["name"]: one["metadata"]["uid"] for one in found}

    def states():
        return [row["state"] for row in status_when(cluster, TEAM, "big").get("replicas", ())]

    template = engine_pod(cluster, TEAM, "big", "big", "replicas.py")
    metadata = {"labels": {"app": "big"}, "annotations": {"inferenceguard.io/group-size": "2"}}
    spec = {"replicas": 4, "podManagementPolicy": "Parallel", "selector": {"matchLabels": metadata["labels"]}}
    spec["template"] = {"metadata": metadata, "spec": template["spec"] | {"terminationGracePeriodSeconds": 1}}
    group = {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "big", "namespace": TEAM}}
    budget = group | {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    cluster.apply(budget | {"spec": {"maxUnavailable": 2, "selector": spec["selector"]}})
    cluster.apply(group | {"spec": spec}, service(TEAM, "big", selector=metadata["labels"]))
    cluster.apply(guard(TEAM, "big", hostnames=["big.example.com"], health={"action": "Restart", "interval": "2s"}))
    wait_until(lambda: states() == ["Healthy", "Healthy"] and len(uids()) == 4, "both groups", 120)
    before, address = uids(), cluster.get("pod", "big-2", namespace=TEAM)["status"]["podIP"]

    assert ask(f"http://{address}:8000", {}, path="/behave/null-content").status == 200

    def replaced():
        answer = ask(SHARED, question(), headers={"host": "big.example.com"}).json
        assert answer["choices"][0]["message"]["content"] == "".join(GOOD_TOKENS)
        changed = {name for name, uid in uids().items() if uid != before[name]}
        return changed == {"big-2", "big-3"} and states() == ["Healthy", "Healthy"]

    wait_until(replaced, "the bad group, and no other, to be replaced", 120)
    reasons = [one["reason"] for one in cluster.get("events", "--field-selector=involvedObject.name=big", "-A")]
    assert (reasons.count("Quarantined"), reasons.count("Restarting")) == (1, 1)
    cluster.kubectl("delete", "ig/big", "statefulset/big", "--namespace", TEAM, "--wait=false")


def test_no_stream_breaks_through_an_edit_dead_operators_and_an_upgrade(cluster):
    (before,) = pods(cluster, "gateway")
    authority = cluster.get("validatingwebhookconfiguration", RELEASE)["webhooks"][0]["clientConfig"]["caBundle"]
    with live_streams(cluster, TEAM, (OWN, SHARED) * 3):
        cluster.apply(llama(budget={"maxOutputTokens": 100}))
        wait_until(lambda: ask(OWN, question(max_tokens=101)).code == "max_tokens_exceeded", "the edit")

        operators = "--selector=app.kubernetes.io/component=operator"
        cluster.kubectl("delete", "pods", operators, "--namespace", NAMESPACE, "--force", "--grace-period=0")
        assert ask(OWN, TOO_LONG).status == 400
        cluster.apply(llama(budget={"maxOutputTokens": 50}))
        wait_until(lambda: ask(OWN, question(max_tokens=51)).code == "max_tokens_exceeded", "new operators", 180)

        upgrade = ThreadPoolExecutor(1).submit(helm, cluster, "upgrade", "--set=gateway.podAnnotations.round=two")
        wait_until(lambda: has_left(cluster, TEAM, before), "the old pod to leave the guard's Service", 180)
        wait_until(lambda: _is_waiting_for_streams(before), "the old pod's delay to pass")
        assert [ask(url, TOO_LONG).status for url in (OWN, SHARED)] == [400, 400]
    upgrade.result()
    wait_until(lambda: len(pods(cluster, "gateway")) == 1, "the old pod to end with its streams")
    assert (
        cluster.get("validatingwebhookconfiguration", RELEASE)["webhooks"][0]["clientConfig"]["caBundle"] == authority
    )


def _is_waiting_for_streams(old):
    """The drain then polls the admin API. It is the only caller that does not go through the probe listener."""
    page = ask(f"http://{old['status']['podIP']}:9901", path="/stats/prometheus", method="GET").body.decode()
    total = 'envoy_http_downstream_rq_total{envoy_http_conn_manager_prefix="admin"}'
    proxied = 'envoy_cluster_upstream_rq_total{envoy_cluster_name="admin"}'
    counts = dict(line.rsplit(" ", 1) for line in page.splitlines() if line.startswith((total, proxied)))
    return int(counts[total]) - int(counts[proxied]) > 3


@pytest.fixture
def theirs(cluster):
    """A second guard is attached to an Envoy Gateway, for which an Envoy on the node stands in."""
    add_envoy_gateway(cluster, TEAM)
    cluster.apply(guard(TEAM, "attached", "llama", targetRefs=[{"name": "llama"}], health={"canaries": []}))
    status_when(cluster, TEAM, "attached", Programmed="Programmed", Counting="Exact")
    with envoy_gateway(cluster, TEAM) as url:
        yield url


def test_uninstall_detaches_first_and_waits_for_an_attached_stream(cluster, theirs):
    assert ask(theirs, TOO_LONG).code == "context_length_exceeded"
    policies = ("envoyextensionpolicies,referencegrants", "--all-namespaces")
    assert len(cluster.get(*policies)) == 2
    (gateway,) = pods(cluster, "gateway")
    address = gateway["status"]["podIP"]
    with live_streams(cluster, TEAM, [theirs]):
        cluster.helm("uninstall", RELEASE, "--namespace", NAMESPACE)
        assert cluster.get(*policies) == []
        wait_until(lambda: not _listens(address, 9003), "the processor to begin its drain")
        time.sleep(3)  # It would have been gone by now, had it not waited.
    wait_until(lambda: not pods(cluster, "gateway"), "the pod to end with its stream")


def _listens(host, port):
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex((host, port)) == 0


def test_uninstall_leaves_nothing_that_blocks_or_reroutes(cluster):
    assert cluster.get("validatingwebhookconfigurations") == []
    wait_until(lambda: not cluster.get("endpointslice", "llama-guarded", namespace=TEAM), "the slice to go", 120)
    wait_until(lambda: not cluster.get("secrets", namespace=NAMESPACE), "the certificates to go")
    assert ask(f"http://llama.{TEAM}.svc:8000", TOO_LONG).status == 200

    cluster.kubectl("delete", "ig", "llama", "--namespace", TEAM, "--timeout=30s")
    wait_until(lambda: not cluster.get("service", "llama-guarded", namespace=TEAM), "the guard's Service to go", 120)
