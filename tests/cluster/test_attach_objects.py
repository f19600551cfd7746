"""Our objects before a real API server, with strict field validation."""

import json

import pytest

from inferenceguard_operator.attach import CREATED
from rigs.apiserver import api_server
from rigs.gateway_api import CONTROLLERS, attached, guard, ready, route, rule
from rigs.gateway_crds import REAL_CRDS, holds, install_crds
from rigs.processes import CommandFailed


@pytest.fixture(scope="module")
def server():
    with api_server() as cluster:
        install_crds(cluster, CREATED)
        namespaces = ("team", "edge", "inferenceguard")
        cluster.apply(*({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in namespaces))
        yield cluster


def stored(server, thing):
    flags = ("--validate=strict", "--dry-run=server", "--output=json", "--filename=-")
    return json.loads(server.kubectl("create", *flags, input=json.dumps(thing)))


@pytest.mark.parametrize("flavour", CONTROLLERS)
@pytest.mark.parametrize("fail_closed", [False, True])
def test_generated_objects_are_accepted_unchanged(server, flavour, fail_closed):
    routes = [route(), route("team/pool", [rule("chat", backend="InferencePool"), rule("admin")])]
    resource = guard(f"team/llama-3.1-{'x' * 240}", ["llama", "llama#none", "pool#chat", "pool"])
    made = attached([*ready(flavour), *routes], resource, fail_closed=fail_closed).objects
    assert made
    for thing in made:
        assert holds(stored(server, thing), thing)


def test_the_server_refuses_a_misspelt_field(server):
    policy = attached([*ready("envoy-gateway"), route()]).objects[-1]
    (policy["spec"]["extProc"][0] if REAL_CRDS else policy)["failsOpen"] = True
    with pytest.raises(CommandFailed, match="failsOpen"):
        stored(server, policy)
