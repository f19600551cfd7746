import json
import signal
import subprocess

import pytest

from rigs.conda import program
from rigs.manifests import condition, guard, service, status_when
from rigs.processes import CommandFailed, wait_until


def dry_run(cluster, manifest):
    """What kubectl prints on stderr: a refusal, or warnings."""
    command = [program("kubectl"), "create", "--dry-run=server", "-f", "-"]
    result = subprocess.run(
        command, input=json.dumps(manifest), env=cluster.environment(), capture_output=True, text=True
    )
    return result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def space(install):
    return install.create_namespace("team-admission")


@pytest.mark.parametrize(
    ("spec", "wording"),
    [
        ({"responses": {"timeout": "0s"}}, "must be longer than zero"),
        ({"responses": {"idleTimeout": "1h1s"}}, "must be at most 1h"),
        ({"responses": {"checks": {"empty": "Off"}}}, "each key must be one of degenerate_output, empty_response"),
        ({"budget": {"maxOutputTokens": 8}}, "minOutputTokens (16 unless set) must not be above maxOutputTokens"),
        ({"mode": "Audit"}, 'supported values: "Enforce", "Observe"'),
        ({"backend": {"service": {"name": "a", "port": 1, "namespace": "b"}}}, "unknown field"),
        ({"model": {"chatTemplate": "{{ a }}\n{% if %}"}}, "spec.model.chatTemplate does not parse, at line 2"),
        ({"model": {"chatTemplate": "{{" + "(" * 9000}}, "it is nested too deeply"),
        ({"model": {"tokenizer": "/etc/inferenceguard/tls"}}, "must be a Hugging Face id or a folder under /"),
    ],
)
def test_a_bad_guard_is_refused(spec, wording, cluster, space):
    allowed, said = dry_run(cluster, guard(space, "llama", **spec))
    assert not allowed
    assert wording in said


def test_a_template_may_use_what_transformers_adds(cluster, space):
    template = "{% for m in messages %}{% generation %}{{ m }}{% endgeneration %}{% break %}{% endfor %}"
    allowed, said = dry_run(cluster, guard(space, "llama", model={"chatTemplate": template}))
    assert allowed
    assert f"Warning: There is no Service llama in {space}." in said


def test_defaults_are_filled_in(cluster, space):
    manifest = json.dumps(guard(space, "llama"))
    spec = json.loads(cluster.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", input=manifest))["spec"]
    assert (spec["mode"], spec["budget"]["minOutputTokens"], spec["responses"]["retries"]) == ("Enforce", 16, 1)


def test_a_namespace_that_is_not_allowed_is_refused(cluster, install):
    with pytest.raises(CommandFailed, match="The namespace default may not use the gateway"):
        cluster.apply(guard("default", "llama"))


def workload(kind, space, container):
    template = {"metadata": {"labels": {"app": "llama"}}, "spec": {"containers": [{"name": "e", **container}]}}
    head = {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "llama", "namespace": space}}
    if kind == "LeaderWorkerSet":
        group = {"leaderWorkerTemplate": {"workerTemplate": template}}
        return head | {"apiVersion": "leaderworkerset.x-k8s.io/v1", "spec": group}
    return head | {"spec": {"selector": {"matchLabels": {"app": "llama"}}, "template": template}}


VLLM = {"image": "vllm/vllm-openai", "args": ["--model", "org/llama", "--max-model-len", "2048"]}
SGLANG = {"image": "sglang", "command": ["python3", "-m", "sglang.launch_server", "--context-length=2048"]}
NEMO = {"image": "nemo", "command": ["python", "deploy_ray_inframework.py", "--inference_max_seq_length", "2048"]}
DJL = {"image": "deepjavalibrary/djl-serving", "env": [{"name": "OPTION_N_POSITIONS", "value": "2048"}]}


@pytest.mark.usefixtures("leader_worker_sets")
def test_a_workload_that_contradicts_its_guard_is_warned_and_allowed(cluster, team):
    space = team()
    cluster.apply(service(space, "llama", selector={"app": "llama"}))
    cluster.apply(guard(space, "llama", model={"contextLength": 4096}))
    status_when(cluster, space, "llama", Accepted="Accepted")
    for kind, container, flag in [
        ("Deployment", VLLM, "--max-model-len"),
        ("StatefulSet", DJL, "OPTION_N_POSITIONS"),
        ("LeaderWorkerSet", SGLANG, "--context-length"),
        ("LeaderWorkerSet", NEMO, "--inference_max_seq_length"),
    ]:
        warning = f"The guard llama has contextLength 4096, but the engine's {flag} gives 2048: overflows will reach"
        allowed, said = dry_run(cluster, workload(kind, space, container))
        assert allowed, said
        assert warning in said
    agreeing = VLLM | {"args": ["--max-model-len=4096"]}
    assert dry_run(cluster, workload("Deployment", space, agreeing)) == (True, "")


def test_a_guard_that_contradicts_its_pods_is_warned_and_allowed(cluster, install, team, engine):
    space = team()
    install.serve(space, "llama", engine("tides"), **VLLM)
    manifest = guard(space, "llama", model={"contextLength": 1024})
    warning = "--max-model-len gives 2048: requests that fit will be refused"
    wait_until(lambda: warning in dry_run(cluster, manifest)[1], "the warning")
    assert dry_run(cluster, manifest)[0]


def test_a_dead_webhook_blocks_nothing_and_status_has_the_last_word(cluster, install, team):
    space, webhook = team(), install.operators[1].program.process
    files = guard(space, "files", model={"tokenizer": "/etc/inferenceguard/tls"})
    webhook.send_signal(signal.SIGSTOP)
    try:
        cluster.apply(guard("default", "outsider"), files)
    finally:
        webhook.send_signal(signal.SIGCONT)
    outsider = status_when(cluster, "default", "outsider", Accepted="NamespaceNotAllowed", Programmed="NotAccepted")
    assert "gatewayPort" not in outsider
    status = status_when(cluster, space, "files", Programmed="PartiallyProgrammed")
    assert "spec.model.tokenizer must be" in condition(status, "Accepted")["message"]
    cluster.kubectl("label", "ig", "outsider", "still=editable")
