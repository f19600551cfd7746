"""Where a local guard's settings come from: flags first, then the file, then the engine."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.discovery import Discovered
from inferenceguard_operator.spec import API_VERSION, KIND, Guard, files
from inferenceguard_operator.spec.health import HealthAction
from inferenceguard_operator.spec.validation import validate

API_KEY_VARIABLE = "INFERENCEGUARD_API_KEY"
_PLACEHOLDER_BACKEND = {"service": {"name": "upstream", "port": 80}}


@dataclass(frozen=True)
class Options:
    upstreams: tuple[Address, ...]
    listen: Address
    file: Path | None = None
    tokenizer: str | None = None
    context_length: int | None = None
    api_key: str | None = None
    metrics: Address | None = None
    drain_seconds: float = 30
    trace_collector: Address | None = None
    workers: int = 1


def local_guard(options: Options, content: bytes | None) -> Guard:
    """`content` is the file's. `--upstream` stands in for the backend's Service."""
    if content is None:
        document = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "local"}}
        guard = validate(document | {"spec": {"backend": _PLACEHOLDER_BACKEND}})
    else:
        guard = _only(files.parse_guards(content, str(options.file), _PLACEHOLDER_BACKEND), options)
    model = guard.spec.model
    tokenizer = _located(options.tokenizer, Path()) or _located(model.tokenizer, (options.file or Path()).parent)
    flags = {"tokenizer": tokenizer, "context_length": options.context_length or model.context_length}
    spec = guard.spec.model_copy(update={"model": model.model_copy(update=flags)})
    return guard.model_copy(update={"spec": spec})


def gaps(guard: Guard, policy: Policy, discovered: Discovered) -> Iterator[str]:
    """What is missing, or cannot take effect."""
    ours, engines = policy.model.context_length, discovered.model.context_length
    if discovered.unauthorized:
        yield f"The engine refused our questions. Put its API key in {API_KEY_VARIABLE}."
    if policy.model.tokenizer is None:
        yield "The tokenizer is missing, so prompts are not counted. Answers are still judged. Give --tokenizer."
    if ours is None:
        yield "The context length is missing, so overflows are not caught. Give --context-length."
    elif engines and ours > engines:
        yield f"The context length is set to {ours}, but the engine reports {engines}, so overflows will reach it."
    if guard.spec.hostnames or guard.spec.target_refs:
        yield "`run` serves every host itself, so hostnames and targetRefs have no effect."
    if guard.spec.fallback:
        yield "`run` serves one guard, so fallback has no effect."
    if guard.spec.responses.resume and not guard.spec.responses.retries:
        yield "Each resume uses a retry, so with responses.retries at 0, responses.resume has no effect."
    if guard.spec.health.action is HealthAction.RESTART:
        yield "`run` cannot restart a server, so health.action Restart only quarantines."


def _only(guards: list[Guard], options: Options) -> Guard:
    if len(guards) > 1:
        names = ", ".join(guard.metadata.name for guard in guards)
        raise UserError(f"{options.file} holds {len(guards)} guards ({names}), and `run` serves one. Keep one.")
    return guards[0]


def _located(tokenizer: str | None, base: Path) -> str | None:
    """A folder becomes absolute. Anything else is a hub id."""
    if tokenizer is None:
        return None
    # pathlib raises RuntimeError for an unknown ~user, and the others for a name that no folder can have.
    with contextlib.suppress(RuntimeError, OSError, ValueError):
        if (folder := base / Path(tokenizer).expanduser()).is_dir():
            return str(folder.resolve())
    if tokenizer.startswith(("/", ".", "~")):
        raise UserError(f"The tokenizer {tokenizer} is not a folder. Give the folder of tokenizer.json, or a hub id.")
    return tokenizer
