import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_operator.discovery import engine_settings, limit_setting
from inferenceguard_operator.workloads.kinds import revision_label, workload_of


def pod(command="", args="", image="example.com/custom:1", **env):
    words = {"command": command, "args": args}
    container = {key: shlex.split(value) if isinstance(value, str) else value for key, value in words.items()}
    secret = {"valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    variables = [{"name": name} | (secret if value is None else {"value": value}) for name, value in env.items()]
    return {"containers": [container | {"image": image, "env": variables}]}


def shell(script, **env):
    return pod("/bin/bash -euc", [script], **env)


ENGINES = {
    "vllm": (
        pod("vllm serve org/m --served-model-name a b --max_model_len=32K --revision v2"),
        ("vLLM", 32768, "--max-model-len", ("a", "b"), "org/m@v2"),
    ),
    "vllm-module": (
        pod("python3 -m vllm.entrypoints.openai.api_server --model org/m --tokenizer org/t"),
        ("vLLM", None, None, ("org/m",), "org/t"),
    ),
    "vllm-entrypoint": (
        pod(args="org/m --max-model-len 8192", image="mirror:5000/vllm/vllm-openai:v0.35.0"),
        ("vLLM", 8192, "--max-model-len", ("org/m",), "org/m"),
    ),
    "vllm-config-file": (pod("vllm serve org/m --config /etc/vllm.yaml"), ("vLLM", None, None, (), None)),
    "vllm-start-script": (pod("/start.sh leader", image="vllm/vllm-openai"), ("vLLM", None, None, (), None)),
    "sglang": (
        pod("python -m sglang.launch_server --model-path /models/m --context-len 32Ki --served-model-name a"),
        ("SGLang", 32768, "--context-length", ("a",), "/models/m"),
    ),
    "sglang-small-cache": (
        pod("sglang serve --model org/m --context-length 32k --max-total-tokens 20k"),
        ("SGLang", 20000, "--max-total-tokens", ("org/m",), "org/m"),
    ),
    "djl": (
        pod(args="serve", image="x/djl-inference:0.28.0-neuronx", HF_MODEL_ID="org/m", OPTION_N_POSITIONS="512"),
        ("DJL", 512, "OPTION_N_POSITIONS", (), "org/m"),
    ),
    "djl-own-image": (
        pod(OPTION_MODEL_ID="s3://bucket/m", OPTION_MAX_MODEL_LEN="4096", OPTION_SERVED_MODEL_NAME="a"),
        ("DJL", 4096, "OPTION_MAX_MODEL_LEN", ("a",), None),
    ),
    "nemo": (
        pod("python /opt/deploy_ray_inframework.py --megatron_checkpoint /c -imsl 8192 --model_id a"),
        ("NeMo", 8192, "-imsl", ("a",), None),
    ),
    "nemo-default": (
        pod("python deploy_ray_inframework.py --megatron_checkpoint /c"),
        ("NeMo", 4096, "the default of --inference_max_seq_length", (), None),
    ),
    "nemo-hidden-flags": (
        shell("python deploy_ray_inframework.py --megatron_checkpoint /c $MORE", MORE=None),
        ("NeMo", None, None, (), None),
    ),
    "tgi-flag-beats-variable": (
        pod(args="--max-total-tokens 2048", image="x/text-generation-inference:3", MAX_TOTAL_TOKENS="9", MODEL_ID="m"),
        ("TGI", 2048, "--max-total-tokens", (), "m"),
    ),
    "tensorrt-llm": (
        pod("mpirun -n 1 trtllm-serve serve org/m --max_seq_len 4096"),
        ("TensorRT-LLM", 4096, "--max_seq_len", (), "org/m"),
    ),
    "llama-slots-share": (
        pod("/app/llama-server -m m.gguf -c 8192 -np 4 --alias a,b"),
        ("llama.cpp", 2048, "-c", ("a", "b"), None),
    ),
    "llama-unified": (
        pod(args="-np 4 -kvu", image="x/llama.cpp:server", LLAMA_ARG_CTX_SIZE="8192"),
        ("llama.cpp", 8192, "LLAMA_ARG_CTX_SIZE", (), None),
    ),
    "ollama": (
        pod(image="ollama/ollama@sha256:00", OLLAMA_CONTEXT_LENGTH="16384"),
        ("Ollama", 16384, "OLLAMA_CONTEXT_LENGTH", (), None),
    ),
    "a-router-is-no-engine": (pod(args="--model m", image="vllm/vllm-router"), (None, None, None, (), None)),
}


@pytest.mark.parametrize(("spec", "expected"), ENGINES.values(), ids=ENGINES)
def test_each_engine_is_read(spec, expected):
    found = engine_settings(spec)
    assert (found.engine, found.context_length, limit_setting(spec), found.names, found.tokenizer) == expected


@pytest.mark.parametrize(
    ("text", "vllm", "sglang"),
    [
        ("32k", 32000, 32000),
        ("32K", 32768, None),
        ("32Ki", None, 32768),
        ("25.6k", 25600, 25600),
        ("1.5K", None, None),
        ("1M", 2**20, 10**6),
        ("1m", 10**6, None),
        *((text, None, None) for text in ("auto", "-1", "0", "1.5", "9G")),
    ],
)
def test_each_engine_has_its_own_units(text, vllm, sglang):
    assert engine_settings(pod(f"vllm serve m --max-model-len {text}")).context_length == vllm
    assert engine_settings(pod(f"sglang serve --context-length {text}")).context_length == sglang


LIMITS = {
    "last-flag-wins": (pod("vllm serve m --max-model-len 1 --max-model-len 7"), 7),
    "kubernetes-reference": (pod("vllm serve m --max-model-len=$(B)", A="7", B="$(A)"), 7),
    "escaped-reference": (pod("vllm serve m --max-model-len=$$(A)", A="7"), None),
    "secret": (pod("vllm serve m --max-model-len=$(A)", A=None), None),
    "continued-line": (shell("ray start --head &&\nexec vllm serve m \\\n  --max-model-len 7 # it's small"), 7),
    "comment": (shell("# vllm serve m --max-model-len 1\nvllm serve m --max-model-len 7"), 7),
    "echo": (shell("echo starting vllm serve; vllm serve m --max-model-len 7"), 7),
    "flag-of-the-next-command": (shell("vllm serve m; other --max-model-len 7"), None),
    "shell-variable": (shell('export A=7; vllm serve m --max-model-len "${A}"'), 7),
    "single-quotes": (shell("vllm serve m --max-model-len '$A'", A="7"), None),
    "flags-in-a-variable": (shell("vllm serve m $MORE", MORE="--tp 2 --max-model-len 7"), 7),
    "shell-default": (shell("vllm serve m --max-model-len ${A:-7}"), 7),
    "default-behind-a-secret": (shell("vllm serve m --max-model-len ${A:-7}", A=None), None),
    "two-branches": (shell("if x; then A=1; else A=7; fi; vllm serve m --max-model-len $A"), None),
    "command-output": (shell("vllm serve m --host $(hostname -i) --max-model-len 7"), 7),
    "nested-shell": (shell("tini -- sh -c 'vllm serve m --max-model-len 7'"), 7),
}


@pytest.mark.parametrize(("spec", "limit"), LIMITS.values(), ids=LIMITS)
def test_wrappers_and_references_are_followed_but_never_guessed(spec, limit):
    found = engine_settings(spec)
    assert (found.engine, found.context_length) == ("vLLM", limit)


def test_a_redirection_is_not_a_served_name():
    assert engine_settings(shell("vllm serve m --served-model-name a > /log 2>&1 | tee")).names == ("a",)


def test_only_a_literal_template_is_reported():
    assert engine_settings(pod("vllm serve m --chat-template '{{ messages }}'")).chat_template == "{{ messages }}"
    assert engine_settings(pod("vllm serve m --chat-template /etc/chat.jinja")).chat_template is None


def test_a_command_wins_over_a_sidecar_with_the_engines_image():
    sidecar, engine = pod("sleep infinity", image="vllm/vllm-openai"), pod("vllm serve m --max-model-len 7")
    assert engine_settings({"containers": sidecar["containers"] + engine["containers"]}).context_length == 7


def test_variables_that_multiply_each_other_are_cut_off():
    env = {"V0": "x" * 100} | {f"V{level + 1}": f"$(V{level})" * 100 for level in range(20)}
    assert engine_settings(pod("vllm serve $(V20) --max-model-len 7", **env)).names == ()


@pytest.mark.parametrize("spec", [{}, {"containers": None}, {"containers": [None, {"args": 3, "env": [7]}]}])
def test_a_malformed_spec_says_nothing(spec):
    assert engine_settings(spec) == ModelPolicy()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text("ab -=$(){}'\"\\;#&|<>\n:", max_size=40))
def test_whatever_follows_in_a_script_the_first_command_is_read(rest):
    assert engine_settings(shell(f"vllm serve m --max-model-len 7\n{rest}")).context_length == 7


@pytest.mark.parametrize("label", ["pod-template-hash", "rollouts-pod-template-hash"])
def test_the_revisions_of_a_deployment_or_an_argo_rollout_share_a_workload(label):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "llama-5d9c", "controller": True}
    body = {"metadata": {"name": "llama-5d9c-x2k", "labels": {label: "5d9c"}, "ownerReferences": [owner]}}
    assert (revision_label(body), workload_of(body)) == ("5d9c", "llama")
