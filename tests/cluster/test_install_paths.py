"""Installing after the CRD, and uninstalling. These need a cluster on which nothing is installed yet."""

import json
import os

import pytest

from inferenceguard_operator.spec import crd
from rigs.apiserver import api_server
from rigs.conda import program
from rigs.install import CHART, NAMESPACE, RELEASE
from rigs.manifests import guard
from rigs.processes import CommandFailed, output_of

ROOT = CHART.parents[1]


@pytest.fixture(scope="module")
def own_cluster():
    with api_server() as cluster:
        yield cluster


@pytest.fixture
def empty(own_cluster):
    yield own_cluster
    own_cluster.helm("uninstall", RELEASE, "--namespace", NAMESPACE, "--no-hooks", "--ignore-not-found")
    own_cluster.kubectl("delete", "crd", crd.NAME, "--ignore-not-found")


def with_program(name, cluster):
    return cluster.environment() | {"PATH": os.pathsep.join((str(program(name).parent), os.environ["PATH"]))}


def helm(cluster, verb):
    return cluster.helm(verb, RELEASE, CHART, "--namespace", NAMESPACE, "--create-namespace")


@pytest.mark.thorough
def test_a_crd_that_was_applied_first_is_left_alone(empty):
    empty.kubectl("apply", "-f", ROOT / "crds")
    for verb in ("install", "upgrade"):
        assert "kubectl apply -f crds/" in helm(empty, verb)
    assert "meta.helm.sh/release-name" not in empty.get("crd", crd.NAME)["metadata"]["annotations"]


def test_an_upgrade_never_deletes_a_crd_of_ours_that_lost_its_annotations(empty):
    helm(empty, "install")
    empty.kubectl("replace", "-f", ROOT / "crds")
    try:
        helm(empty, "upgrade")
    except CommandFailed as error:  # Helm may object to the other writer, which harms nothing.
        print(error)
    assert "deletionTimestamp" not in empty.get("crd", crd.NAME)["metadata"]


def test_the_manuals_command_clears_the_status_that_an_uninstall_leaves(empty):
    empty.kubectl("apply", "-f", ROOT / "crds")
    empty.kubectl("wait", "crd", crd.NAME, "--for=condition=Established")
    empty.apply(guard("default", "llama", "llama"))
    ready = {"type": "Ready", "status": "True", "reason": "Ready", "message": "", "observedGeneration": 1}
    status = {
        "conditions": [ready | {"lastTransitionTime": "2026-01-01T00:00:00Z"}],
        "address": "a",
        "gatewayPort": 10000,
    }
    empty.kubectl("patch", "ig/llama", "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))

    section = (ROOT / "docs/operations.md").read_text().partition("## Uninstall")[2]
    output_of(["bash", "-c", section.split("```")[1].removeprefix("sh")], env=with_program("kubectl", empty))
    assert empty.get("ig", "llama")["status"] == {"gatewayPort": 10000}
