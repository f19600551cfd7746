"""The request and the policy that `inferenceguard count` was given."""

import sys
from pathlib import Path

from inferenceguard_cli.run.guards import Options, read_guards
from inferenceguard_cli.upstreams import API_KEY_VARIABLE, find_upstreams, untrusted
from inferenceguard_filters import dialects
from inferenceguard_filters.contract import jsontext, wire
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_filters.dialects.base import Dialect
from inferenceguard_filters.dialects.request import PATH_BY_KEY, usual_path
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.discovery import discover_model
from inferenceguard_operator.plan import plan_for
from inferenceguard_operator.spec import files


def read_request(name: str) -> bytes:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            raw = file.read(wire.MAX_REQUEST_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}.") from None
    if len(raw) > wire.MAX_REQUEST_BYTES:
        raise UserError(f"The request is over {wire.MAX_REQUEST_BYTES >> 20} MiB, which the gateway does not take.")
    return raw


def dialect_for(raw: bytes, path: str | None) -> Dialect:
    try:
        body = jsontext.as_object(jsontext.parse(raw))
    except ValueError as error:
        raise UserError(f"The request is not JSON ({error}). Give the body as a client would send it.") from None
    path = path or usual_path(body)
    if path is None:
        raise UserError(f"The request has no prompt. Give an object with one of: {', '.join(PATH_BY_KEY)}.")
    if dialect := dialects.for_path(path):
        return dialect
    raise UserError(f"--path {path} is not an inference route. Give one such as /v1/chat/completions.")


async def policy_for(options: Options, engine: str | None) -> Policy:
    guard, *others = read_guards(options, files.read_bytes(options.file) if options.file else None)
    if others:
        raise UserError(f"{options.file} holds {len(others) + 1} guards, and `count` explains one. Keep one.")
    stated = _engine(engine) if engine else {}
    learned, replicas, access = await _ask(options) if options.upstreams else (ModelPolicy(), [], Access())
    if not guard.spec.model.tokenizer and (learned.tokenizer or "").startswith("/"):
        exists = Path(learned.tokenizer or "").is_dir()  # It may be a folder that only the engine has.
        learned = learned if exists else learned.model_copy(update={"tokenizer": None})
    policy = plan_for(guard, learned, replicas, options.api_key).with_policy(tls=access.tls).policy
    if not policy.model.tokenizer and not replicas:
        raise UserError("The tokenizer is missing. Give --tokenizer, --upstream, or a guard with model.tokenizer.")
    return policy.model_copy(update={"model": policy.model.model_copy(update=stated)})


def _engine(text: str) -> dict[str, object]:
    name, _, version = text.partition("@")
    for engine in Engine:
        if engine.lower() == name.lower():
            return {"engine": engine, "engine_version": version or None}
    raise UserError(f"--engine {name} is not known. Give one of: {', '.join(Engine)}.")


async def _ask(options: Options) -> tuple[ModelPolicy, list[str], Access]:
    (upstream,) = (await find_upstreams(url for _, url in options.upstreams)).values()
    access = upstream.given.access(options.api_key, options.authorities, upstream.address)
    found = await discover_model([str(upstream.address)], access)
    for why in found.untrusted.values():
        raise UserError(untrusted(upstream.given, why))
    if found.unauthorized:
        raise UserError(f"The engine refused our questions. Put its API key in {API_KEY_VARIABLE}.")
    return found.model, [str(upstream.address)], access
