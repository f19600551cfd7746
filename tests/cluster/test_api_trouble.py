"""An API server that gets the CRD late, and then refuses some of the operator's writes. There is no gateway."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from rigs import replicas
from rigs.apiserver import api_server
from rigs.fleet import Fleet
from rigs.install import CHART, NAMESPACE, RELEASE, Install, Operator
from rigs.manifests import endpoint_slice, guard, service, status_when
from rigs.processes import CommandFailed, wait_until

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """The operator starts before the CRD exists, as it may under Argo CD or with `crds.install: false`."""
    with api_server() as cluster, ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        values = "--set=crds.install=false,operator.allowRestart=true"
        cluster.helm("install", RELEASE, CHART, "--namespace", NAMESPACE, "--create-namespace", values)
        install, operator = Install(cluster, tmp_path_factory.mktemp("late-crd"), stack), Operator()
        starting = pool.submit(install.start_operator, operator)
        wait_until(lambda: operator.program and "Waiting for the CRD" in operator.program.output(), "the log line", 120)
        assert not starting.done()
        cluster.kubectl("create", "--filename", CHART / "files/crd.yaml")
        install.operators = [starting.result()]
        yield install


@contextmanager
def refusing(cluster, group, resource, *trial):
    """As a cluster's own admission policy would. `trial` is a kubectl command that shows when it is in force."""
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": resource.replace("/", "-")}}
    rule = {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}
    rules = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false", "message": "no!"}]}
    binding = {"policyName": head["metadata"]["name"], "validationActions": ["Deny"]}

    def is_refused():
        try:
            cluster.kubectl(*trial, "--dry-run=server")
        except CommandFailed as error:
            return "no!" in str(error)

    cluster.apply(
        head | {"kind": "ValidatingAdmissionPolicy", "spec": rules},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )
    wait_until(is_refused, "the policy to be in force")
    try:
        yield
    finally:
        cluster.kubectl("delete", "validatingadmissionpolicybinding", head["metadata"]["name"])
        wait_until(lambda: not is_refused(), "the policy to be lifted")


def test_guards_are_served_though_their_crd_came_after_the_operator(install):
    space = install.create_namespace("late")
    install.cluster.apply(guard(space, "llama"))
    status_when(install.cluster, space, "llama", Accepted="TargetNotFound")


def test_a_refused_endpoint_slice_shows_in_status_until_it_is_written(install):
    cluster, space = install.cluster, install.create_namespace("sliceless")
    cluster.apply(endpoint_slice(space, "trial", "trial", 8000, []))
    trial = ("label", "endpointslice", "trial", "trial=1", "--namespace", space)
    with refusing(cluster, "discovery.k8s.io", "endpointslices", *trial):
        cluster.apply(service(space, "llama"), guard(space, "llama"))
        wait_until(lambda: "EndpointSlice was refused" in json.dumps(status_when(cluster, space, "llama")), "the note")
        status = status_when(cluster, space, "llama")
        assert ("address" in status, status["notes"][-1].endswith("no!")) == (False, True)
    wait_until(lambda: "address" in status_when(cluster, space, "llama"), "the address")
    assert cluster.get("endpointslice", "llama-guarded", namespace=space)


def test_a_pod_is_deleted_only_once_status_records_its_restart(install):
    """Otherwise the next leader would not know of the restart, and could pass the hourly limit."""
    cluster, space = install.cluster, install.create_namespace("restarts")

    def pod_is_doomed():
        found = cluster.get("pod", "big-1", namespace=space)
        return found is None or "deletionTimestamp" in found["metadata"]

    with ExitStack() as stack:
        fleet = Fleet(install, space, stack)
        cluster.apply(service(space, "big"))
        fleet.add(0, 1)
        cluster.apply(guard(space, "big", health={"action": "Restart", "interval": "300ms"}))
        fleet.status(Healthy="ReplicasHealthy")
        trial = ("patch", "ig/big", "-n", space, "--subresource=status", "--type=merge", "-p", '{"status":{}}')
        with refusing(cluster, "inferenceguard.io", "inferenceguards/status", *trial):
            fleet.leaders[1].behaviour = replicas.null_content
            wait_until(lambda: fleet.events("Restarting"), "the decision to restart")
            time.sleep(2)  # The deletion would have gone out together with that Event.
            assert not pod_is_doomed()
        wait_until(pod_is_doomed, "the restart")
        assert len(fleet.status()["health"]["restarts"]) == 1


def test_canaries_go_on_while_neither_the_lease_nor_status_can_be_written(install):
    cluster, space, (operator,) = install.cluster, install.create_namespace("outage"), install.operators
    with ExitStack() as stack:
        fleet = Fleet(install, space, stack)
        cluster.apply(service(space, "big"))
        fleet.add(0, 1)
        cluster.apply(guard(space, "big", health={"interval": "1s"}))
        fleet.status(Healthy="ReplicasHealthy")
        with refusing(cluster, "coordination.k8s.io", "leases", "label", "leases", "--all", "a=b", "-n", NAMESPACE):
            wait_until(lambda: "Following" in operator.program.output().rpartition("Leading.")[2], "the Lease to lapse")
            fleet.leaders[1].behaviour = replicas.null_content
            wait_until(lambda: f'"{space}/big", "reason": "Quarantined"' in operator.program.output(), "the conviction")
            fleet.status(Healthy="ReplicasHealthy")
            fleet.leaders[1].behaviour = replicas.overloaded  # So that nothing could convict it a second time.
        assert fleet.status(Healthy="ReplicasQuarantined")["replicas"][1]["reason"] == "CanaryFailed"
