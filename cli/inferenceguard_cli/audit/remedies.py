"""What to do about a failure: the command that shows it, the engine's setting that mends it, and a guard."""

import json
import re
import shlex

from inferenceguard_cli.audit.limits import FILLER
from inferenceguard_cli.audit.report import AuditReport, Check, Name
from inferenceguard_cli.audit.server import CHAT_PATH
from inferenceguard_cli.upstreams import API_KEY_VARIABLE
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.model import Engine
from inferenceguard_operator.spec import API_VERSION, KIND

_WINDOW_SETTINGS = {
    Engine.VLLM: "--max-model-len",
    Engine.SGLANG: "--context-length",
    Engine.DJL: "OPTION_MAX_MODEL_LEN, or OPTION_N_POSITIONS on Neuron",
    Engine.NEMO: "--inference_max_seq_length",
    Engine.TGI: "--max-total-tokens",
    Engine.TENSORRT_LLM: "--max_seq_len",
    Engine.LLAMA_CPP: "--ctx-size",
    Engine.OLLAMA: "OLLAMA_CONTEXT_LENGTH",
}
_TOOL_SETTINGS = {
    Engine.VLLM: "--enable-auto-tool-choice and the model's own --tool-call-parser",
    Engine.SGLANG: "the model's own --tool-call-parser",
    Engine.LLAMA_CPP: "--jinja, with a chat template that has tools",
    Engine.OLLAMA: "a TEMPLATE in the Modelfile that shows how the model writes a call",
}
_SCHEMA_SETTINGS = {
    Engine.VLLM: "--structured-outputs-config: a backend, and disable_any_whitespace if answers end in white space",
    Engine.SGLANG: "--grammar-backend, and --constrained-json-disable-any-whitespace if answers end in white space",
}
_CACHE_SETTINGS = {Engine.VLLM: "--no-enable-prefix-caching", Engine.SGLANG: "--disable-radix-cache"}
_RESTART = (
    "No flag is known to mend this. Restart the replica, and if that fails check its weights, dtype and template."
)
_OF_THE_WINDOW = (Name.WINDOW, Name.OVERFLOW, Name.TRUNCATION)
_ENFORCED = {
    Name.TRUNCATION: Code.PROMPT_TRUNCATED,
    Name.TOOLS: Code.INVALID_TOOL_CALL,
    Name.JSON_SCHEMA: Code.INVALID_JSON,
}
"""A guard enforces only part of these checks unless it names them."""


def curl(check: Check) -> str:
    assert check.evidence
    command = f"curl -i {shlex.quote(check.server.url + CHAT_PATH)} -L -H 'content-type: application/json'"
    if check.server.options.api_key:
        command += f' -H "authorization: Bearer ${API_KEY_VARIABLE}"'
    if check.server.given.is_tls and (ca_file := check.server.options.ca_file):
        command += f" --cacert {shlex.quote(str(ca_file))}"
    body = json.dumps(check.evidence.request)
    if not (lines := body.count(FILLER)):
        return f"{command} -d {shlex.quote(body)}"
    # The shell writes the filler out. It goes through a pipe, because an argument's length is limited.
    before, after = map(shlex.quote, body.split(FILLER * lines))
    return f"""printf %s {before}"$(printf '{FILLER}%.0s' $(seq {lines}))"{after} | {command} -d @-"""


def fix(check: Check) -> str:
    assert check.evidence
    model, evidence = check.server.model, check.evidence
    engine = model.engine or Engine.GENERIC
    if check.name is Name.TRUNCATION and model.truncates and engine is Engine.SGLANG:
        return "Remove --allow-auto-truncate."
    if check.name in _OF_THE_WINDOW:
        # NeMo and DJL are often known only by their Pods, which an audit does not see.
        unknown = f"the engine's limit (NeMo: {_WINDOW_SETTINGS[Engine.NEMO]}; DJL: {_WINDOW_SETTINGS[Engine.DJL]})"
        return (
            f"Raise {_WINDOW_SETTINGS.get(engine, unknown)}. That moves the limit; a guard makes passing it an error."
        )
    if check.name is Name.CACHE:
        flag = _CACHE_SETTINGS.get(engine, "the engine's own setting")
        return f"Restart the replica. If the fault comes back, turn the prefix cache off with {flag}, and report it."
    if evidence.code is Code.INVALID_TOOL_CALL:
        return f"Give the engine {_TOOL_SETTINGS.get(engine, 'the tool-call parser for this model')}."
    if check.name is Name.JSON_SCHEMA and evidence.code in (None, Code.INVALID_JSON):
        return f"Set {_SCHEMA_SETTINGS.get(engine, 'up structured output in the engine, if it has any')}."
    if evidence.code is Code.EMPTY_RESPONSE and not evidence.choice.reasoning.blank:
        return "The whole answer is in the reasoning field. Give the engine the model's own --reasoning-parser."
    return _RESTART


def guard(report: AuditReport) -> Json:
    """It holds only what a guard would not discover or do by default."""
    host, port = report.servers[0].given.address
    named = re.fullmatch(r"([a-z](?:[a-z0-9-]{0,40}[a-z0-9])?)(\..*)?", host)
    name = named[1] if named and host != "localhost" else "my-model"
    spec: Json = {"backend": {"service": {"name": name, "port": port}}}
    if report.servers[0].options.api_key:
        spec["backend"]["apiKeySecretRef"] = {"name": name}
    if report.servers[0].given.is_tls:
        private = {"caSecretRef": {"name": f"{name}-ca"}} if report.servers[0].options.authorities else {}
        spec["backend"]["tls"] = private | ({} if ":" in host else {"serverName": host})
    untold = [s.window for s in report.servers if s.window and s.window < (s.model.context_length or 2**31)]
    if untold:
        spec["model"] = {"contextLength": min(untold)}
    if any(check.name in (Name.WINDOW, Name.OVERFLOW) for check in report.failures):
        spec["budget"] = {"onOverflow": "Reject"}  # Auto would trust some engines to lower max_tokens by themselves.
    if codes := [_ENFORCED[check.name] for check in report.failures if check.name in _ENFORCED]:
        spec["responses"] = {"checks": {code.value: "Enforce" for code in codes}}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}


def lacks_tokenizer(report: AuditReport) -> bool:
    """Whether the guard must count prompts to stop what was found, and could not find a tokenizer by itself."""
    return any(check.name in _OF_THE_WINDOW and not check.server.model.tokenizer for check in report.failures)
