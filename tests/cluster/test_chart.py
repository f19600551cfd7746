import http.client
import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import redis
import yaml

from inferenceguard_filters.processor.quota_store import PASSWORD_VARIABLE, URL_VARIABLE
from rigs.certificates import Authority
from rigs.client import ask
from rigs.conda import program
from rigs.engine import json_reply
from rigs.install import CHART, COMMAND, NAMESPACE, RELEASE
from rigs.manifests import endpoint_slice, guard, pod, status_when
from rigs.processes import CommandFailed, free_port, output_of, running, wait_until

EVERYTHING = [
    "--set=gateway.autoscaling.enabled=true,networkPolicy.enabled=true,operator.readSecrets=false",
    "--set=tokenizers.hubTokenSecret.name=hub,tokenizers.hubEndpoint=https://hub.example,tokenizers.offline=true",
    "--set=tokenizers.volume.persistentVolumeClaim.claimName=tokenizers,imagePullSecrets[0].name=registry",
    f"--set=image.digest=sha256:{'0' * 64},gateway.nodeSelector.pool=cpu,gateway.podLabels.team=ml",
    "--set=gateway.processor.env[0].name=A,gateway.processor.env[0].value=b,crds.install=false",
    "--set=attach.enabled=true,attach.tlsSecret=edge,networkPolicy.attachFrom[0].podSelector.matchLabels.app=edge",
    "--set=operator.allowRestart=true,quotas.valkey.enabled=true,quotas.passwordSecret.name=valkey",
]


def rendered(cluster, *flags):
    text = cluster.helm("template", "other", CHART, "--namespace=restricted", "--kube-version=1.34.0", *flags)
    return [document for document in yaml.safe_load_all(text) if document]


def test_every_option_yields_valid_objects_and_restricted_pods(cluster, install):
    install.create_namespace("restricted")
    cluster.kubectl("label", "namespace", "restricted", "pod-security.kubernetes.io/enforce=restricted")
    objects = rendered(cluster, *EVERYTHING)
    assert {"HorizontalPodAutoscaler", "NetworkPolicy", "PodDisruptionBudget"} <= {one["kind"] for one in objects}
    for template in [one["spec"]["template"] for one in objects if one["kind"] in ("Deployment", "Job")]:
        metadata = {"generateName": "pod-", "namespace": "restricted"}
        spec = template["spec"] | {"serviceAccountName": "default"}
        objects.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    created = cluster.kubectl("create", "--dry-run=server", "--warnings-as-errors", "-f", "-", input=manifest)
    assert created.count("pod/pod-") == 4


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
    [
        ("--set=gateway.replica=3", "replica"),
        ("--set=tokenizers.offline=true", "needs tokenizers.volume"),
        ("--set=quotas.valkey.enabled=true", "needs quotas.passwordSecret.name"),
        ("--set=quotas.valkey.enabled=true,quotas.address=redis://a", "not both"),
        ("--set=quotas.address=redis://:sesame@a", "holds a password"),
        ("--set=quotas.address=http://a", "address"),
    ],
)
def test_a_wrong_value_is_refused(cluster, flag, wording):
    with pytest.raises(CommandFailed, match=wording):
        rendered(cluster, flag)


@pytest.mark.parametrize(
    "right",
    [
        "create pods",
        "delete pods",
        "list poddisruptionbudgets",
        "update secrets",
        "delete services",
        "patch inferenceguards",
    ],
)
def test_the_operator_lacks_a_right_that_it_does_not_need(cluster, install, right):
    account = f"--as=system:serviceaccount:{NAMESPACE}:{RELEASE}-operator"
    with pytest.raises(CommandFailed) as refused:
        cluster.kubectl("auth", "can-i", *right.split(), "--namespace=default", account)
    assert refused.value.stdout.strip() == "no"


def test_openshift_may_assign_the_users(cluster):
    flags = [flag for flag in EVERYTHING if "valkey" in flag or "attach" in flag]
    objects = rendered(cluster, *flags, "--set=podSecurityContext.runAsUser=null,podSecurityContext.runAsGroup=null")
    pods = [one["spec"]["template"]["spec"] for one in objects if one["kind"] in ("Deployment", "Job")]
    assert [one["securityContext"]["runAsNonRoot"] for one in pods] == [True] * 4
    assert not any(field in json.dumps(pods) for field in ("runAsUser", "runAsGroup", "fsGroup"))


def test_the_operator_has_the_right_that_openshift_asks_for_before_a_slice_may_name_pods(cluster, install):
    account = f"--as=system:serviceaccount:{NAMESPACE}:{RELEASE}-operator"
    right = ("create", "endpointslices.discovery.k8s.io", "--subresource=restricted")
    assert cluster.kubectl("auth", "can-i", *right, "--namespace=default", account).strip() == "yes"


def test_the_operator_does_not_adopt_a_certificate_that_cert_manager_left_behind(cluster, install, tmp_path):
    """Nothing would renew it."""
    space = install.create_namespace("leftovers")
    Authority(tmp_path).issue("tls")
    files = [f"--from-file={tmp_path / name}" for name in ("ca.crt", "tls.crt", "tls.key")]
    for holder in ("operator", "gateway"):
        cluster.kubectl("create", "secret", "generic", f"{RELEASE}-{holder}-tls", "--namespace", space, *files)
    ports = [f"--{flag}=127.0.0.1:{free_port()}" for flag in ("xds", "webhook", "probes")]
    with pytest.raises(CommandFailed, match=f"Secret {RELEASE}-operator-tls. Delete it and {RELEASE}-gateway-tls"):
        output_of([*COMMAND, "operator", "--namespace", space, *ports], env=cluster.environment(), timeout=120)


def test_the_processor_is_given_the_quota_store(cluster):
    objects = rendered(cluster, "--set=quotas.address=rediss://store:6380/2,quotas.passwordSecret.name=store")
    gateway, operator = (one["spec"]["template"]["spec"] for one in objects if one["kind"] == "Deployment")
    variables = {one["name"]: one for one in gateway["initContainers"][0]["env"]}
    assert variables[URL_VARIABLE]["value"] == "rediss://store:6380/2"
    assert variables[PASSWORD_VARIABLE]["valueFrom"] == {"secretKeyRef": {"name": "store", "key": "password"}}
    assert "--shared-quotas" in operator["containers"][0]["args"]


@pytest.fixture
def bundled_valkey(cluster):
    """The container's own command, and more flags that keep it on loopback."""
    objects = rendered(cluster, "--set=quotas.valkey.enabled=true,quotas.passwordSecret.name=valkey")
    (valkey,) = (one for one in objects if (one["kind"], one["metadata"]["name"]) == ("Deployment", "other-valkey"))
    (container,), port = valkey["spec"]["template"]["spec"]["containers"], free_port()
    command = [*container["command"], *container["args"], "--bind", "127.0.0.1", "--port", port]
    return command, {"PATH": f"{program('valkey-server').parent}:{os.environ['PATH']}"}, port


def test_the_bundled_valkey_counts_only_for_those_with_the_password(bundled_valkey, tmp_path):
    (command, path, port), password = bundled_valkey, 'o"pen $(sesame) #\n'
    with running(command, tmp_path / "valkey.log", env=path | {"PASSWORD": password}) as valkey:
        valkey.wait_until(lambda: "Ready to accept" in valkey.output(), "Valkey")
        with redis.Redis("127.0.0.1", port, password=password) as client:
            assert client.evalsha(client.script_load("return redis.call('incr', KEYS[1])"), 1, "spent") == 1
        with redis.Redis("127.0.0.1", port, retry=None) as client, pytest.raises(redis.AuthenticationError):
            client.get("spent")
    with pytest.raises(CommandFailed, match="is empty"):
        output_of(command, env=path | {"PASSWORD": ""}, timeout=30)


def test_status_says_when_quota_counters_are_per_pod(cluster, team):
    space = team()
    cluster.apply(guard(space, "llama", quotas=[{"name": "a", "key": {"header": "x-team"}, "tokens": 9, "per": "1h"}]))
    for pods in (["one", "two"], ["one"]):
        cluster.apply(endpoint_slice(NAMESPACE, "gateway", f"{RELEASE}-gateway", 8080, pods))
        wait_until(
            lambda pods=pods: ("are per pod" in str(status_when(cluster, space, "llama"))) == (len(pods) > 1),
            f"the notes for {pods}",
        )


def test_attaching_is_off_by_default_and_status_says_what_to_set(cluster, team):
    space = team()
    with pytest.raises(CommandFailed, match="give targetRefs or hostnames, not both"):
        cluster.apply(guard(space, "llama", targetRefs=[{"name": "llama"}], hostnames=["llm.example.com"]))
    cluster.apply(guard(space, "llama", targetRefs=[{"name": "llama"}]))
    status = status_when(cluster, space, "llama", Accepted="AttachingOff", Programmed="NotAccepted")
    assert "attach.enabled=true" in status["conditions"][0]["message"]
    assert "9003" not in json.dumps(rendered(cluster, "--set=networkPolicy.enabled=true"))
    by_hand = json.dumps(rendered(cluster, "--set=attach.byHand=true"))
    assert ("kubernetes.io/h2c" in by_hand, "envoyfilters" in by_hand, '"Job"' in by_hand) == (True, False, False)


def test_a_stopping_pod_closes_each_connection_after_its_answer_and_waits_for_a_slow_reader(
    cluster, install, team, engine, tmp_path
):
    space, replica = team(), engine("tides")
    replica.pages["/v1/models/large"] = reply = json_reply("x" * (6 << 20))
    install.serve(space, "llama", replica)
    cluster.apply(guard(space, "llama"))
    url = f"http://127.0.0.1:{status_when(cluster, space, 'llama', Programmed='Programmed')['gatewayPort']}"
    wait_until(lambda: ask(url, path="/health", method="GET").status == 200, "the replica")
    idle, slow = (http.client.HTTPConnection(url.removeprefix("http://"), timeout=60) for _ in range(2))
    idle.connect()
    slow.request("GET", "/v1/models/large")
    unread = slow.getresponse()
    admin = install.ports["admin"]
    script = (CHART / "files/drain.sh").read_text().replace("/9900", f"/{admin}")
    try:
        with running(["bash", "-c", script, "drain", "0"], tmp_path / "log") as hook:
            hook.wait_until(lambda: "200 OK" in hook.output(), "the drain to begin")
            idle.request("GET", "/health")
            last = idle.getresponse()
            assert (last.status, last.getheader("connection"), last.read()) == (200, "close", b"{}")
            with pytest.raises(subprocess.TimeoutExpired):
                hook.process.wait(3)
            assert unread.read() == reply.body
            assert hook.process.wait(60) == 0
    finally:
        ask(f"http://127.0.0.1:{admin}", path="/healthcheck/ok")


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


def test_check_shows_recent_crashes_of_pods_that_are_ready_again(cluster, install):
    def crashed(name, hours_ago, code, reason):
        when = f"{datetime.now(UTC) - timedelta(hours=hours_ago):%Y-%m-%dT%H:%M:%SZ}"
        ended = {"exitCode": code, "reason": reason, "finishedAt": when, "message": "the end of its log"}
        now = {"name": name, "ready": True, "restartCount": 3, "image": "any", "imageID": "", "state": {"running": {}}}
        return [now | {"lastState": {"terminated": ended}}]

    labels = cluster.get("deployment", f"{RELEASE}-gateway", namespace=NAMESPACE)["spec"]["selector"]["matchLabels"]
    for name, hours_ago in (("today", 1), ("last-week", 170)):
        manifest = pod(NAMESPACE, name, labels)
        manifest["spec"] = {
            "serviceAccountName": f"{RELEASE}-gateway",
            "initContainers": [{"name": "processor", "image": "any", "restartPolicy": "Always"}],
            "containers": [{"name": "envoy", "image": "any"}],
        }
        cluster.apply(manifest)
        status = {
            "containerStatuses": crashed("envoy", hours_ago, 139, "Error"),
            "initContainerStatuses": crashed("processor", hours_ago, 137, "OOMKilled"),
        }
        change = json.dumps({"status": status})
        cluster.kubectl("patch", "pod", name, "-n", NAMESPACE, "--subresource=status", "--type=merge", "-p", change)
    output = subprocess.run([*COMMAND, "check"], env=cluster.environment(), capture_output=True, text=True).stdout
    cluster.kubectl("delete", "pods", "today", "last-week", "--namespace", NAMESPACE)
    processor, envoy = (line for line in output.splitlines() if "stopped at" in line)
    assert processor.startswith("warn  today: processor stopped at ")
    assert "with signal SIGKILL (OOMKilled). Restarts: 3." in processor
    assert envoy.endswith(f"SIGSEGV (Error). Restarts: 3. See: kubectl logs --previous -n {NAMESPACE} today -c envoy")
