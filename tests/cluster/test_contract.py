"""The contract, unreachable engines and the morning after, before a real API server."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from rigs import manifests, replicas
from rigs.client import ask, question
from rigs.engine import json_reply
from rigs.gated_workload import Workload
from rigs.manifests import condition, guard, status_when
from rigs.processes import CommandFailed, wait_until
from rigs.tls import Issuer

pytestmark = pytest.mark.thorough
NVSENTINEL = Path(__file__).parents[2] / "examples/integrations/nvsentinel-values.yaml"


def listing(name, window, *adapters):
    cards = [{"id": name, "max_model_len": window}, *({"id": one, "parent": name} for one in adapters)]
    return json_reply({"data": cards})


def serving(name, window, *adapters, apis=("/v1/chat/completions", "/v1/responses")):
    engine = replicas.Replica(model=name)
    engine.pages |= {"/v1/models": listing(name, window, *adapters), **dict.fromkeys(apis, json_reply({}, 405))}
    return engine


@pytest.fixture
def workload(cluster, team):
    with ExitStack() as stack:
        workload = Workload(cluster, team(), stack)
        cluster.apply(guard(workload.space, "llama", health={"interval": "1s", "successThreshold": 1}))
        yield workload
        cluster.kubectl("delete", "pods", "--all", "-n", workload.space, "--wait=false", "--force")


def test_a_rollout_that_breaks_every_caller_is_held_and_changes_nothing(workload, cluster):
    def in_force():
        status = status_when(cluster, space, "llama")
        found = {name: value for name, value in status["discovered"].items() if name != "apis"}
        return status["contextLength"], status["claims"], status.get("notes"), found

    space = workload.space
    workload.start("a1", engine=serving("llama", 32768, "sql"))
    workload.gate("a1", "Admitted")
    port = status_when(cluster, space, "llama", Healthy="ReplicasHealthy", Ready="Ready")["gatewayPort"]
    before = in_force()

    workload.start("b1", engine=serving("llama-v2", 2048, apis=["/v1/chat/completions"]))
    lost = "the model name llama; the adapter sql; part of the window (2,048 tokens in place of 32,768)"
    message = f"It lacks what the last revision served: {lost}; the API /v1/responses."
    assert workload.gate("b1", "Held") == ("False", message)
    (event,) = wait_until(lambda: manifests.events(cluster, space, "Held", "Pod"), "the Pod's Event")
    assert event["involvedObject"]["uid"] == cluster.get("pod", "b1", namespace=space)["metadata"]["uid"]
    assert (workload.events("Held"), message in event["message"]) == ([event["message"]], True)
    assert in_force() == before
    assert ask(f"http://127.0.0.1:{port}", question(model="llama", max_tokens=8000)).status == 200
    assert workload.engines["a1"].received[0].json["max_tokens"] == 8000

    cluster.kubectl("delete", "pod", "a1", "-n", space)
    wait_until(lambda: len(status_when(cluster, space, "llama")["replicas"]) == 1, "the old Pod to go")
    assert (workload.gate("b1", "Held")[0], in_force()[:2]) == ("False", before[:2])

    cluster.kubectl(*event["message"].partition("kubectl ")[2].split())
    workload.gate("b1", "Admitted")
    wait_until(lambda: in_force()[0] == 2048, "the new window")
    assert in_force()[3]["names"] == ["llama-v2"]

    workload.start("a2", engine=serving("llama", 32768, "sql"))
    assert workload.gate("a2", "Admitted")[0] == "True", "a rollback"


def test_an_adapter_that_is_loaded_after_ready_stops_no_rollout(workload, cluster):
    for name in ("a1", "b1", "b2"):
        workload.start(name, engine=serving("llama", 4096))
        if name != "b2":
            workload.gate(name, "Admitted")
        if name == "a1":
            workload.engines[name].pages["/v1/models"] = listing("llama", 4096, "sql")
    wait_until(lambda: "the adapter sql" in workload.gate("b2", "Verifying")[1], "b2 to wait for the adapter")
    workload.engines["b1"].pages["/v1/models"] = listing("llama", 4096, "sql")
    assert (workload.gate("b2", "Admitted")[0], workload.events("Held")) == ("True", [])


def test_a_guard_before_pods_that_speak_tls_says_so(workload, cluster, tmp_path):
    engine = Issuer(tmp_path).secure(replicas.Replica(), "localhost")
    status_when(cluster, workload.space, "llama", Healthy="NoReplicas", Ready="Ready")

    workload.start("a1", engine=engine)
    workload.gate("a1", "Admitted")
    status = status_when(cluster, workload.space, "llama", Healthy="Unreachable", Ready="Unreachable")
    assert condition(status, "Ready")["status"] == "False"
    assert any(line.startswith("FAIL") and "a1 is Ready, but it speaks TLS" in line for line in workload.check())


def test_a_node_on_which_two_groups_went_bad_is_named_after_they_are_gone(workload, cluster, install):
    space = workload.space
    for name, node in (("a1", "gpu-1"), ("a2", "gpu-7"), ("a3", "gpu-7")):
        workload.start(name, edit=lambda pod, node=node: pod["spec"].update(nodeName=node))
        workload.gate(name, "Admitted")
        if node == "gpu-7":
            workload.engines[name].behaviour = replicas.null_content
            workload.gate(name, "Quarantined")
            cluster.kubectl("delete", "pod", name, "-n", space, "--force")

    (event,) = wait_until(lambda: manifests.events(cluster, space, "NodeSuspected"), "the Event")
    status = status_when(cluster, space, "llama", Healthy="ReplicasHealthy")
    told = [(one["pod"], one["nodes"], one["reason"], one["time"][-1]) for one in status["history"]]
    assert told == [(name, ["gpu-7"], "CanaryFailed", "Z") for name in ("a3", "a2")]
    assert [(one["node"], one["pods"]) for one in status["suspectNodes"]] == [("gpu-7", ["a2", "a3"])]
    series = f'inferenceguard_suspect_node_info{{guard="{space}/llama",node="gpu-7"}} 1'
    assert any(series in operator.metrics() for operator in install.operators)

    other = manifests.events(cluster, space, "CanaryFailed")[0]
    assert nvsentinel_finds(cluster, event, other) == ["true, gpu-7.", "false, ."]


def nvsentinel_finds(cluster, *events):
    """Runs the documented policy in the API server's CEL, which refuses a dry run of each Event with the result."""
    (policy,) = yaml.safe_load(NVSENTINEL.read_text())["kubernetes-object-monitor"]["policies"]
    predicate, node = (
        policy[part]["expression"].replace("resource.", "object.") for part in ("predicate", "nodeAssociation")
    )
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["events"]}
    spec = {
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": {"trial": "cel"}}},
        "validations": [
            {"expression": "false", "messageExpression": f'"CEL " + string({predicate}) + ", " + ({node}) + "."'}
        ],
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "nvsentinel"}}
    binding = {"policyName": "nvsentinel", "validationActions": ["Deny"]}
    cluster.apply(
        head | {"kind": "ValidatingAdmissionPolicy", "spec": spec},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )

    def result(event):
        metadata = {"name": "trial", "namespace": event["metadata"]["namespace"], "labels": {"trial": "cel"}}
        try:
            cluster.kubectl("create", "--dry-run=server", "-f", "-", input=json.dumps(event | {"metadata": metadata}))
        except CommandFailed as error:
            return str(error).rpartition("CEL ")[2].strip()
        return None

    return [wait_until(lambda event=event: result(event), "the policy to be in force") for event in events]
