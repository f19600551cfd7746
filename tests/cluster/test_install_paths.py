"""Installing after the CRD, and uninstalling. These need a cluster on which nothing is installed yet."""

import json
import os
import subprocess
from datetime import UTC, datetime

import pytest

from inferenceguard_operator.spec import crd
from inferenceguard_operator.workloads.pods import GATE
from rigs.apiserver import api_server
from rigs.conda import program
from rigs.install import CHART, COMMAND, NAMESPACE, RELEASE
from rigs.manifests import condition, guard, pod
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


def manuals_command(page, heading):
    section = (ROOT / "docs" / page).read_text().partition(heading)[2]
    return ["bash", "-c", section.split("```")[1].removeprefix("sh")]


def test_check_doubts_the_status_that_an_uninstall_leaves_and_the_manuals_command_clears_it(empty):
    empty.kubectl("apply", "-f", ROOT / "crds")
    empty.kubectl("wait", "crd", crd.NAME, "--for=condition=Established")
    empty.apply(guard("default", "llama", "llama"))
    ready = {"type": "Ready", "status": "True", "reason": "Ready", "message": "", "observedGeneration": 1}
    status = {
        "conditions": [ready | {"lastTransitionTime": "2026-01-01T00:00:00Z"}],
        "address": "a",
        "gatewayPort": 10000,
        "observedGeneration": 1,
    }
    empty.kubectl("patch", "ig/llama", "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))

    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": f"{RELEASE}-operator"}}
    just_now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    empty.apply(lease | {"spec": {"holderIdentity": "gone", "renewTime": just_now}})

    check = [*COMMAND, "check", "--namespace", "default"]
    printed = subprocess.run(check, env=empty.environment(), capture_output=True, text=True).stdout
    assert "status is stale, and they may not work: default/llama." in printed
    assert [words in printed for words in ("in force", "is the leader")] == [False, False]

    output_of(manuals_command("operations.md", "## Uninstall"), env=with_program("kubectl", empty))
    assert empty.get("ig", "llama")["status"] == {"gatewayPort": 10000}


def test_the_manuals_command_opens_the_gates_of_waiting_pods_and_not_of_bad_ones(empty):
    empty.kubectl("create", "namespace", "models")
    empty.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": "models"}})
    for reason in ("New", "Verifying", "Held", "Quarantined"):
        empty.apply(pod("models", reason.lower(), {"app": "llama"}))
        if reason != "New":
            change = json.dumps({"status": {"conditions": [{"type": GATE, "status": "False", "reason": reason}]}})
            empty.kubectl("patch", "pod", reason.lower(), "-n", "models", "--subresource=status", "-p", change)

    output_of(manuals_command("rollouts.md", "## With the operator down"), env=with_program("kubectl", empty))
    gates = {one["metadata"]["name"]: condition(one["status"], GATE) for one in empty.get("pods", namespace="models")}
    assert {name for name, gate in gates.items() if gate["status"] == "True"} == {"new", "verifying"}
