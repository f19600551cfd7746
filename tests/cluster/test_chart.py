import json
import subprocess

import pytest
import yaml

from rigs.install import CHART, COMMAND, NAMESPACE, RELEASE
from rigs.manifests import guard, status_when
from rigs.processes import CommandFailed

EVERYTHING = [
    "--set=gateway.autoscaling.enabled=true,networkPolicy.enabled=true,operator.readSecrets=false",
    "--set=tokenizers.hubTokenSecret.name=hub,tokenizers.hubEndpoint=https://hub.example,tokenizers.offline=true",
    "--set=tokenizers.volume.persistentVolumeClaim.claimName=tokenizers,imagePullSecrets[0].name=registry",
    f"--set=image.digest=sha256:{'0' * 64},gateway.nodeSelector.pool=cpu,gateway.podLabels.team=ml",
    "--set=gateway.processor.env[0].name=A,gateway.processor.env[0].value=b,crds.install=false",
]


def rendered(cluster, *flags):
    text = cluster.helm("template", "other", CHART, "--namespace=restricted", "--kube-version=1.34.0", *flags)
    return [document for document in yaml.safe_load_all(text) if document]


def test_every_option_yields_valid_objects_and_restricted_pods(cluster, install):
    install.create_namespace("restricted")
    cluster.kubectl("label", "namespace", "restricted", "pod-security.kubernetes.io/enforce=restricted")
    objects = rendered(cluster, *EVERYTHING)
    assert {"HorizontalPodAutoscaler", "NetworkPolicy", "PodDisruptionBudget"} <= {one["kind"] for one in objects}
    for template in [one["spec"]["template"] for one in objects if one["kind"] == "Deployment"]:
        metadata = {"generateName": "pod-", "namespace": "restricted"}
        spec = template["spec"] | {"serviceAccountName": "default"}
        objects.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    created = cluster.kubectl("create", "--dry-run=server", "--warnings-as-errors", "-f", "-", input=manifest)
    assert created.count("pod/pod-") == 2


@pytest.mark.parametrize("flags", [[], ["--set=certManager.enabled=true"]], ids=["own", "cert-manager"])
def test_the_chart_renders_no_certificate_and_the_same_each_time(cluster, flags):
    objects = rendered(cluster, *flags)
    assert objects == rendered(cluster, *flags)
    assert "Secret" not in {one["kind"] for one in objects}
    assert "caBundle" not in json.dumps(objects)
    issued = {one["spec"]["secretName"] for one in objects if one["kind"] == "Certificate"}
    assert issued == ({"other-authority", "other-operator-tls", "other-gateway-tls"} if flags else set())


@pytest.mark.parametrize(
    ("flag", "wording"),
    [("--set=gateway.replica=3", "replica"), ("--set=tokenizers.offline=true", "needs tokenizers.volume")],
)
def test_a_wrong_value_is_refused(cluster, flag, wording):
    with pytest.raises(CommandFailed, match=wording):
        rendered(cluster, flag)


@pytest.mark.parametrize("right", ["create pods", "update secrets", "delete services", "patch inferenceguards"])
def test_the_operator_lacks_a_right_that_it_does_not_need(cluster, install, right):
    account = f"--as=system:serviceaccount:{NAMESPACE}:{RELEASE}-operator"
    with pytest.raises(CommandFailed) as refused:
        cluster.kubectl("auth", "can-i", *right.split(), "--namespace=default", account)
    assert refused.value.stdout.strip() == "no"


def test_check_lists_every_problem(cluster, install, team):
    space = team()
    cluster.apply(guard(space, "lost"))
    status_when(cluster, space, "lost", Accepted="TargetNotFound")
    result = subprocess.run([*COMMAND, "check"], env=cluster.environment(), capture_output=True, text=True)
    assert result.returncode == 1
    for line in (
        "ok    The CRD is up to date.",
        "FAIL  inferenceguard-gateway has 0 of 2 pods ready.",
        "is the leader.",
        "ok    The webhook's certificate authority is valid until",
        f"FAIL  {space}/lost: Accepted is False (TargetNotFound). There is no Service lost in {space}. Create it.",
    ):
        assert line in result.stdout
