"""Our objects before a real API server, with strict field validation.

INFERENCEGUARD_TEST_CRDS names a folder of the gateways' own CRDs, each as GROUP_PLURAL.yaml. Without it, minimal CRDs
check only kinds and metadata.
"""

import json
import os
from pathlib import Path

import pytest

from inferenceguard_operator.attach import CREATED
from rigs.apiserver import api_server
from rigs.gateway_api import CONTROLLERS, attached, guard, ready, route, rule
from rigs.processes import CommandFailed

REAL_CRDS = os.environ.get("INFERENCEGUARD_TEST_CRDS")


def minimal_crd(kind):
    schema = {
        "type": "object",
        "properties": {"spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    }
    version = {"name": kind.version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    approval = {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}
    names = {"kind": kind.name, "plural": kind.plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}", "annotations": approval},
        "spec": {"group": kind.group, "scope": "Namespaced", "names": names, "versions": [version]},
    }


@pytest.fixture(scope="module")
def server():
    with api_server() as cluster:
        if REAL_CRDS:
            files = (f"--filename={Path(REAL_CRDS, f'{kind.group}_{kind.plural}.yaml')}" for kind in CREATED)
            cluster.kubectl("create", *files)
        else:
            cluster.apply(*map(minimal_crd, CREATED))
        cluster.kubectl("wait", "crd", "--all", "--for=jsonpath={.status.storedVersions}", "--timeout=120s")
        cluster.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=120s")
        namespaces = ("team", "edge", "inferenceguard")
        cluster.apply(*({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in namespaces))
        yield cluster


def stored(server, thing):
    flags = ("--validate=strict", "--dry-run=server", "--output=json", "--filename=-")
    return json.loads(server.kubectl("create", *flags, input=json.dumps(thing)))


def holds(actual, wanted):
    """The server may add defaults, but must lose and change nothing."""
    if isinstance(wanted, dict):
        return all(key in actual and holds(actual[key], value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return len(actual) == len(wanted) and all(map(holds, actual, wanted))
    return actual == wanted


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
