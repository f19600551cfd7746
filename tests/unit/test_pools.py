"""From an InferencePool and its Pods to a guard's replicas and its picker."""

import itertools

import pytest

from inferenceguard_filters.contract.policy.access import Tls
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.kube.cache import Cache
from inferenceguard_operator.model import resolve_all
from inferenceguard_operator.plan import Picker, PickerServer
from inferenceguard_operator.settings import Settings
from rigs import manifests
from rigs.pools import pool, pool_guard

POOL = pool("team", "llama", [8000], "epp")
_STORES = {"InferenceGuard": "guards", "InferencePool": "pools", "EndpointSlice": "slices"}
_versions = itertools.count(1)


def running(name, ip, namespace="team", app="llama", annotations=None, ready=True, **container):
    pod = manifests.pod(namespace, name, {"app": app}, **container)
    pod["metadata"]["annotations"] = annotations
    return pod | {"status": {"podIP": ip, "conditions": [{"type": "Ready", "status": str(ready)}]}}


def picker_objects(namespace="team", port=None, **pod):
    service = manifests.service(namespace, "epp", ports=[{"port": 9002, **(port or {})}])
    endpoints = manifests.endpoint_slice(namespace, "epp", "epp", 9102, ["epp"])
    return [service, endpoints, running("epp", "192.0.2.9", namespace, "epp", **pod)]


def resolved(*objects, **spec):
    cache = Cache(Settings())
    guard = pool_guard("team", "llama")
    for body in (guard | {"spec": guard["spec"] | spec}, *objects):
        version = str(next(_versions))
        store = getattr(cache, _STORES.get(body["kind"], f"{body['kind'].lower()}s"))
        store.apply(body | {"metadata": body["metadata"] | {"uid": version, "resourceVersion": version}})
    (guarded,) = resolve_all(cache.objects())
    return guarded


def test_each_active_port_of_each_ready_pod_is_a_replica_and_a_pod_is_one_group():
    guarded = resolved(
        pool("team", "llama", [8000, 8001]),
        running("both", "192.0.2.1"),
        running("second", "192.0.2.2", annotations={"llm-d.ai/active-ports": " 8001, 9000,x"}),
        running("unready", "192.0.2.3", ready=False),
        running("unselected", "192.0.2.4", app="other"),
        running("elsewhere", "192.0.2.5", "other"),
    )
    assert guarded.plan.policy.replicas == ("192.0.2.1:8000", "192.0.2.1:8001", "192.0.2.2:8001")
    assert [len(group.endpoints) for group in guarded.groups] == [2, 1, 0]
    assert (guarded.problems, guarded.plan.picker) == ((), None)


@pytest.mark.parametrize(
    ("arguments", "protocol", "uses_tls"),
    [
        pytest.param([], None, True, id="by-default"),
        pytest.param(["--pool-name", "llama"], "kubernetes.io/h2c", True, id="llm-ds-chart"),
        pytest.param(["--pool-name", "llama", "--secure-serving=false"], None, False, id="turned-off"),
        pytest.param([], "kubernetes.io/h2c", False, id="another-picker-in-cleartext"),
    ],
)
def test_a_picker_is_dialled_at_its_pods_own_address(arguments, protocol, uses_tls):
    guarded = resolved(POOL, *picker_objects(port={"appProtocol": protocol}, command=["epp"], args=arguments))
    assert guarded.plan.picker == Picker((PickerServer(Address("192.0.2.9", 9102), uses_tls),), fails_open=False)


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([POOL, *picker_objects("other")], "There is no Service epp in team"),
        ([POOL, *picker_objects(port={"port": 80})], "The Service epp has no port 9002"),
        ([POOL, *picker_objects(ready=False)], "The endpoint picker has no ready Pod, so requests get a 503"),
        ([pool("team", "llama", [8000], "epp", kind="Picker"), *picker_objects()], "is not a Service"),
    ],
)
def test_a_picker_that_cannot_be_found_counts_as_down_and_the_status_says_why(objects, words):
    guarded = resolved(*objects, running("llama", "192.0.2.1"))
    assert (guarded.plan.picker, guarded.plan.policy.replicas) == (Picker(), ("192.0.2.1:8000",))
    assert words in " ".join([*(problem.message for problem in guarded.problems), *guarded.notes])


def test_a_picker_is_verified_and_timed_as_the_guard_says():
    backend = {"inferencePool": {"name": "llama"}, "pickerTls": {}}
    objects = (POOL, *picker_objects(command=["epp"], args=["--secure-serving=false"]))
    picker = resolved(*objects, backend=backend, responses={"pickerTimeout": "5m"}).plan.picker
    server = PickerServer(Address("192.0.2.9", 9102), True, Tls(server_name="epp.team.svc"))
    assert (picker.servers, picker.timeout_seconds) == ((server,), 300)
    guarded = resolved(*objects, backend=backend | {"pickerTls": {"caSecretRef": {"name": "missing"}}})
    assert (guarded.plan.picker.servers, "picker counts as down" in guarded.problems[0].message) == ((), True)


def test_a_pool_of_grpc_servers_is_refused():
    (problem,) = resolved(
        POOL | {"spec": POOL["spec"] | {"appProtocol": "kubernetes.io/h2c"}}, *picker_objects()
    ).problems
    assert (problem.reason, "appProtocol http" in problem.message) == ("Invalid", True)
