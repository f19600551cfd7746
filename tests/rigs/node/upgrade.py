"""A release on the one-node cluster, with guards that use every field, and what its upgrade or rollback must keep."""

from contextlib import contextmanager

import yaml

from rigs import gateway_api
from rigs.client import ask, question
from rigs.install import CHART, NAMESPACE, RELEASE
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
from rigs.processes import wait_until
from rigs.released import LATEST, field_paths, released_source, spec_and_status_schema
from rigs.steady import steady_requests
from rigs.team_gateway import add_route
from rigs.valkey import Valkey

TEAM = "team-b"
LLAMA, POOL, RESUMING = (f"http://{name}-guarded.{TEAM}.svc:8000" for name in ("llama", "pool", "resuming"))
SMALL_TEAM = {"x-team": "small"}
SPECS = {
    "llama": yaml.safe_load((REPOSITORY / "tests/pods/every-field.yaml").read_text()),
    "attached": {
        "backend": {"service": {"name": "llama", "port": 8000}},
        "targetRefs": [{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "llama"}],
        "health": {"canaries": []},
    },
    # With no retry, a caller sees any request that reaches the convicted replica. It is not released during the test.
    "pool": {"responses": {"retries": 0}, "health": {"interval": "5s", "successThreshold": 100}},
    "resuming": {
        "backend": {"service": {"name": "llama", "port": 8000}},
        "model": {"names": ["resumed"]},
        "responses": {"resume": True},
        "fallback": {"guard": "pool"},
        "health": {"canaries": []},
        "quotas": [{"name": "users", "key": {"header": "x-user", "secret": True}, "tokens": 1_000_000, "per": "1h"}],
    },
}
SPECS["one-rule"] = SPECS["attached"] | {"targetRefs": [{"name": "other", "sectionName": "chat"}]}


def specs_for(release):
    """Without the guards and the fields that are newer than it."""
    known = set(field_paths(spec_and_status_schema(released_source(release))))

    def kept(value, path):
        if isinstance(value, list):
            return [kept(item, path) for item in value]
        if not isinstance(value, dict) or not any(one.startswith(f"{path}.") for one in known):
            return value
        return {name: kept(inner, f"{path}.{name}") for name, inner in value.items() if f"{path}.{name}" in known}

    return {name: kept(spec, "spec") for name, spec in SPECS.items() if name != "resuming" or release == LATEST}


@contextmanager
def installed(cluster, release, folder):
    """The release, with its guards in force, a replica convicted and a team's quota spent."""
    with Valkey(folder) as valkey:
        valkey.client.config_set("bind", f"127.0.0.1 {cluster.node_address}")
        _install(cluster, release, valkey)
        yield
        cluster.helm("uninstall", RELEASE, "--namespace", NAMESPACE, "--no-hooks")
        cluster.kubectl("delete", "secret", "quota-store", "--namespace", NAMESPACE)


def _install(cluster, release, valkey):
    chart, specs = released_source(release) / "charts/inferenceguard", specs_for(release)
    cluster.kubectl("delete", "namespace", TEAM, "--ignore-not-found", "--wait=false")
    wait_until(lambda: not cluster.get("namespace", TEAM), "an earlier upgrade's objects to go", 180)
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
    values = [*value_flags(cluster, quotas=store, gateway=patient), image_flag(release.image)]
    cluster.helm("install", RELEASE, chart, "--namespace", NAMESPACE, "--wait", "--timeout=5m", *values)

    cluster.apply(*(guard(TEAM, name, **{"routing": None} | spec) for name, spec in specs.items()))
    for name in specs:
        status_when(cluster, TEAM, name, 120, Accepted="Accepted", Programmed="Programmed")
    status_when(cluster, TEAM, "llama", 120, Counting="Exact", Healthy="AllReplicasFail")
    status_when(cluster, TEAM, "pool", 120, Programmed="Programmed", Healthy="ReplicasQuarantined")
    # From here it passes every canary, so only the record of its conviction keeps it from the callers.
    behave = "/behave/null-content-but-for-canaries"
    assert ask(f"http://{pod_address(cluster, TEAM, 'bad')}", {}, behave).status == 200
    wait_until(lambda: all(ask(POOL, question()).status == 200 for _ in range(4)), "the quarantine to reach Envoy")
    wait_until(lambda: ask(LLAMA, question(max_tokens=100), headers=SMALL_TEAM).status == 429, "the quota to run out")


def secret(namespace, name, data, labels=None):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}


def lasting_state(cluster):
    """What an upgrade must leave as it was."""
    policies = cluster.get("envoyextensionpolicies", namespace=TEAM)
    state = {"gateway policies": {one["metadata"]["uid"] for one in policies}}
    for name in (one["metadata"]["name"] for one in cluster.get("ig", namespace=TEAM)):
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


def images(cluster, component):
    return {
        one["spec"].get("initContainers", one["spec"]["containers"])[0]["image"] for one in pods(cluster, component)
    }


def assert_an_edit_takes_effect(cluster, limit):
    cluster.apply(guard(TEAM, "pool", routing=None, **SPECS["pool"], budget={"maxOutputTokens": limit}))
    status_when(cluster, TEAM, "pool", 120, Programmed="Programmed")
    assert [ask(POOL, question(max_tokens=limit + over)).code for over in (0, 1)] == [None, "max_tokens_exceeded"]


def is_led_by(cluster, image):
    holder = cluster.get("lease", f"{RELEASE}-operator", namespace=NAMESPACE)["spec"].get("holderIdentity") or ""
    names = [one["metadata"]["name"] for one in pods(cluster, "operator")]
    return images(cluster, "operator") == {image} and holder.partition("@")[0] in names


def upgrade_to_the_checkout(cluster):
    values = ("--reset-then-reuse-values", image_flag(cluster.product_image))
    cluster.helm("upgrade", RELEASE, CHART, "--namespace", NAMESPACE, *values)


def assert_nothing_is_lost(cluster, change, to_image):
    """While `change` replaces the installed version under live traffic, no stream is cut and no state forgotten."""
    before, (old_pod,), old_images = lasting_state(cluster), pods(cluster, "gateway"), images(cluster, "gateway")
    assert sorted(before["pool replicas"].values()) == ["Healthy", "Quarantined"]
    assert before["gateway policies"]
    assert to_image not in old_images
    gateway = (f"deployment/{RELEASE}-gateway", "--namespace", NAMESPACE)
    with envoy_gateway(cluster, TEAM) as theirs:
        assert_guards_hold(theirs)
        streamed = [LLAMA, SHARED, RESUMING, theirs] * 2
        with steady_requests(LLAMA, POOL, max_tokens=20), live_streams(cluster, TEAM, streamed):
            # The pause makes the mixed state last: one version's Envoy and processor, under the other's operators.
            cluster.kubectl("rollout", "pause", *gateway)
            change()
            wait_until(lambda: is_led_by(cluster, to_image), "the operators to be replaced", 400)
            assert_an_edit_takes_effect(cluster, 100)
            assert images(cluster, "gateway") == old_images
            assert lasting_state(cluster) == before
            assert_guards_hold(theirs)

            cluster.kubectl("rollout", "resume", *gateway)
            wait_until(lambda: has_left(cluster, TEAM, old_pod), "the old pod to leave the guard's Service", 400)
            assert_an_edit_takes_effect(cluster, 50)
        wait_until(lambda: images(cluster, "gateway") == {to_image}, "the old pod to end", 120)
        assert lasting_state(cluster) == before
        assert_guards_hold(theirs)
