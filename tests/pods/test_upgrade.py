"""The released chart and image, upgraded to the checkout under live traffic."""

import re
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from rigs import gateway_api
from rigs.client import ask, question
from rigs.install import CHART, COMMAND, NAMESPACE, RELEASE
from rigs.manifests import condition, guard, service, status_when
from rigs.node import REPOSITORY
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
    pod_address,
    pods,
    value_flags,
)
from rigs.processes import output_of, wait_until
from rigs.released import field_paths, released_source, spec_and_status_schema
from rigs.team_gateway import add_route
from rigs.valkey import Valkey

TEAM = "team-b"
LLAMA, POOL = (f"http://{name}-guarded.{TEAM}.svc:8000" for name in ("llama", "pool"))
SMALL_TEAM = {"x-team": "small"}
SPECS = {
    "llama": yaml.safe_load(Path(__file__).with_name("every-field.yaml").read_text()),
    "attached": {
        "backend": {"service": {"name": "llama", "port": 8000}},
        "targetRefs": [{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "llama"}],
        "health": {"canaries": []},
    },
    # With no retry, a caller sees any request that reaches the convicted replica. It is not released during the test.
    "pool": {"responses": {"retries": 0}, "health": {"interval": "5s", "successThreshold": 100}},
}
SPECS["one-rule"] = SPECS["attached"] | {"targetRefs": [{"name": "other", "sectionName": "chat"}]}

pytestmark = pytest.mark.timeout(1200)


def paths_in(value, path):
    if isinstance(value, list):
        for item in value:
            yield from paths_in(item, path)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield f"{path}.{name}"
            yield from paths_in(inner, f"{path}.{name}")


def test_the_guards_use_every_released_field():
    released = field_paths(spec_and_status_schema(released_source()))
    fields = {path for path in released if path.startswith("spec.") and "=" not in path}
    assert fields - set(paths_in(list(SPECS.values()), "spec")) == set()


@pytest.fixture
def valkey(cluster, tmp_path):
    with Valkey(tmp_path) as running:
        running.client.config_set("bind", f"127.0.0.1 {cluster.node_address}")
        yield running


@pytest.fixture
def released(cluster, valkey):
    """The release, with its guards in force, a replica convicted and a team's quota spent."""
    chart = released_source() / "charts/inferenceguard"
    # An earlier test's uninstall leaves the checkout's CRD behind.
    cluster.kubectl("delete", "crd", "inferenceguards.inferenceguard.io", "--ignore-not-found")
    create_team(cluster, TEAM)
    add_envoy_gateway(cluster, TEAM)
    add_route(cluster, "envoy-gateway", TEAM, "other", [gateway_api.rule("chat")])
    cluster.apply(
        *(service(TEAM, name, selector={"app": name}) for name in ("llama", "pool")),
        engine_pod(cluster, TEAM, "healthy", "llama", "engine_pod.py", "healthy"),
        engine_pod(cluster, TEAM, "good", "pool", "replicas.py"),
        engine_pod(cluster, TEAM, "bad", "pool", "replicas.py", "--behaviour=null-content"),
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
        secret(TEAM, "engine", {"token": "sesame"}, {"inferenceguard.io/api-key": "true"}),
        secret(NAMESPACE, "quota-store", {"password": valkey.password}),
    )
    store = {"address": f"redis://{cluster.node_address}:{valkey.port}", "passwordSecret": {"name": "quota-store"}}
    patient = {"processor": {"env": [{"name": "INFERENCEGUARD_QUOTA_STORE_TIMEOUT_MS", "value": "4000"}]}}
    values = [*value_flags(cluster, quotas=store, gateway=patient), image_flag(cluster.released_image)]
    cluster.helm("install", RELEASE, chart, "--namespace", NAMESPACE, "--wait", "--timeout=5m", *values)

    cluster.apply(*(guard(TEAM, name, routing=None, **spec) for name, spec in SPECS.items()))
    for name in SPECS:
        status_when(cluster, TEAM, name, 120, Accepted="Accepted", Programmed="Programmed")
    status_when(cluster, TEAM, "llama", 120, Counting="Exact", Healthy="AllReplicasFail")
    status_when(cluster, TEAM, "pool", 120, Programmed="Programmed", Healthy="ReplicasQuarantined")
    # From here it passes every canary, so only the record of its conviction keeps it from the callers.
    behave = "/behave/null-content-but-for-canaries"
    assert ask(f"http://{pod_address(cluster, TEAM, 'bad')}", {}, behave).status == 200
    wait_until(lambda: all(ask(POOL, question()).status == 200 for _ in range(4)), "the quarantine to reach Envoy")
    wait_until(lambda: ask(LLAMA, question(max_tokens=100), headers=SMALL_TEAM).status == 429, "the quota to run out")
    yield
    cluster.helm("uninstall", RELEASE, "--namespace", NAMESPACE, "--no-hooks")


def secret(namespace, name, data, labels=None):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}


def lasting_state(cluster):
    """What an upgrade must leave as it was."""
    policies = cluster.get("envoyextensionpolicies", namespace=TEAM)
    state = {"gateway policies": {one["metadata"]["uid"] for one in policies}}
    for name in SPECS:
        status = status_when(cluster, TEAM, name, 120, Programmed="Programmed")
        state[name] = {field: status.get(field) for field in ("address", "gatewayPort", "claims", "readyReplicas")}
        state[name]["reasons"] = [condition(status, kind)["reason"] for kind in ("Accepted", "Ready")]
    state["pool replicas"] = {row["group"]: row["state"] for row in status_when(cluster, TEAM, "pool")["replicas"]}
    return state


def assert_guards_hold(theirs):
    assert [ask(url, TOO_LONG).code for url in (LLAMA, SHARED, theirs)] == ["context_length_exceeded"] * 3
    assert ask(LLAMA, question(max_tokens=1501)).code == "max_tokens_exceeded"
    assert ask(LLAMA, question(), "/echo").status == 200
    tools = SPECS["llama"]["health"]["canaries"][1]["request"]["tools"]
    assert ask(LLAMA, question(tools=tools)).code == "no_healthy_replica"
    refused = ask(LLAMA, question(max_tokens=100), headers=SMALL_TEAM)
    assert (refused.status, refused.code) == (429, "quota_exceeded")


def assert_an_edit_takes_effect(cluster, limit):
    cluster.apply(guard(TEAM, "pool", routing=None, **SPECS["pool"], budget={"maxOutputTokens": limit}))
    status_when(cluster, TEAM, "pool", 120, Programmed="Programmed")
    assert [ask(POOL, question(max_tokens=limit + over)).code for over in (0, 1)] == [None, "max_tokens_exceeded"]


@contextmanager
def steady_requests():
    """Every one must succeed, each on a new connection."""
    stop, outcomes = threading.Event(), Counter()

    def call():
        while not stop.wait(0.1):
            for url in (LLAMA, POOL):
                seen = ask(url, question(max_tokens=20))
                outcomes[url, seen.status, seen.code] += 1

    with ThreadPoolExecutor(1) as pool:
        calling = pool.submit(call)
        try:
            yield
        finally:
            stop.set()
    calling.result()
    assert outcomes.keys() == {(LLAMA, 200, None), (POOL, 200, None)}, outcomes


def images(cluster, component):
    return {
        one["spec"].get("initContainers", one["spec"]["containers"])[0]["image"] for one in pods(cluster, component)
    }


def a_new_operator_leads(cluster):
    holder = cluster.get("lease", f"{RELEASE}-operator", namespace=NAMESPACE)["spec"].get("holderIdentity") or ""
    names = [one["metadata"]["name"] for one in pods(cluster, "operator")]
    return images(cluster, "operator") == {cluster.product_image} and holder.partition("@")[0] in names


def stream_timeouts(cluster):
    responses = (cluster.get("ig", name, namespace=TEAM)["spec"]["responses"] for name in ("pool", "llama"))
    return [(one.get("firstOutputTimeout"), one.get("idleTimeout")) for one in responses]


def assert_the_manuals_command_removes_only_stored_defaults(cluster):
    manual = (REPOSITORY / "docs/operations.md").read_text()
    (command,) = (block for block in re.findall(r"```sh\n(.*?)```", manual, re.DOTALL) if "idleTimeout" in block)
    assert stream_timeouts(cluster) == [("300s", "120s"), ("200s", "100s")]
    output_of(["bash", "-eo", "pipefail", "-c", command], env=cluster.environment())
    assert stream_timeouts(cluster) == [(None, None), ("200s", "100s")]


def test_an_upgrade_cuts_no_stream_and_keeps_guards_convictions_and_counters(cluster, released):
    before, (old,) = lasting_state(cluster), pods(cluster, "gateway")
    assert sorted(before["pool replicas"].values()) == ["Healthy", "Quarantined"]
    assert before["gateway policies"]
    gateway = (f"deployment/{RELEASE}-gateway", "--namespace", NAMESPACE)
    with envoy_gateway(cluster, TEAM) as theirs:
        assert_guards_hold(theirs)
        with steady_requests(), live_streams(cluster, TEAM, [LLAMA, SHARED, theirs] * 2):
            # The pause makes the mixed state last: the released Envoy and processor, under new operators.
            cluster.kubectl("rollout", "pause", *gateway)
            values = ("--reset-then-reuse-values", image_flag(cluster.product_image))
            cluster.helm("upgrade", RELEASE, CHART, "--namespace", NAMESPACE, *values)
            wait_until(lambda: a_new_operator_leads(cluster), "the operators to be replaced", 300)
            assert_an_edit_takes_effect(cluster, 100)
            assert images(cluster, "gateway") == {cluster.released_image}
            assert lasting_state(cluster) == before
            assert_guards_hold(theirs)

            cluster.kubectl("rollout", "resume", *gateway)
            wait_until(lambda: has_left(cluster, TEAM, old), "the old pod to leave the guard's Service", 300)
            assert_an_edit_takes_effect(cluster, 50)
        wait_until(lambda: images(cluster, "gateway") == {cluster.product_image}, "the old pod to end", 120)
        assert lasting_state(cluster) == before
        assert_guards_hold(theirs)
    assert_the_manuals_command_removes_only_stored_defaults(cluster)
    printed = subprocess.run([*COMMAND, "check"], env=cluster.environment(), capture_output=True, text=True).stdout
    assert "stopped at" not in printed
    assert f"FAIL  {TEAM}/llama: Healthy is False (AllReplicasFail)" in printed
