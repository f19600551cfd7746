"""The guards of `run`, and the upstreams of each. Flags come first, then the file, then the engine."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from inferenceguard_cli.upstreams import API_KEY_VARIABLE, TRUST_ADVICE, Url
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.ports import ANY_PORT
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.model.guarded import Guarded
from inferenceguard_operator.model.learned import Learned
from inferenceguard_operator.spec import API_VERSION, KIND, Guard, files
from inferenceguard_operator.spec.health import HealthAction
from inferenceguard_operator.spec.validation import validate

_PLACEHOLDER_BACKEND = {"service": {"name": "upstream", "port": 80}}


@dataclass(frozen=True)
class Options:
    upstreams: Sequence[tuple[str | None, Url]]
    """Each with the name of its guard or Service, if it was given one."""
    listen: Address = ANY_PORT
    file: Path | None = None
    tokenizer: str | None = None
    context_length: int | None = None
    api_key: str | None = None
    metrics: Address | None = None
    drain_seconds: float = 30
    trace_collector: Address | None = None
    workers: int = 1
    pickers: Sequence[tuple[str | None, Url]] = ()
    self_signed_picker: bool = False
    authorities: str | None = None
    """Those of https:// servers, in PEM. None stands for the system's."""


def first_guards(options: Options) -> list[Guard]:
    """At the start, a name that no guard has is a slip. Later, its guard may have been taken out of the file."""
    guards = local_guards(options, files.read_bytes(options.file) if options.file else None)
    used = {_name_among_upstreams(guard, options) for guard in guards}
    asked = {url for guard in guards for url in pickers_of(guard, options)}
    unused = [("--upstream", name, url) for name, url in options.upstreams if name not in used]
    unused += [("--picker", name, url) for name, url in options.pickers if url not in asked]
    for flag, name, url in unused:
        names = ", ".join(guard.metadata.name for guard in guards)
        given = f"{name}={url}" if name else url
        raise UserError(f"No guard uses {flag} {given}. Give it as NAME=URL, with a name out of: {names}.")
    return guards


def local_guards(options: Options, content: bytes | None) -> list[Guard]:
    """`content` is the file's. With no file, each name among the upstreams is a guard."""
    guards = read_guards(options, content)
    unnamed = [guard for guard in guards if _name_among_upstreams(guard, options) is None]
    services = {(guard.metadata.namespace, guard.spec.backend.name) for guard in unnamed}
    if len(services) > 1 or not all(upstreams_of(guard, options) for guard in unnamed):
        flags = " ".join(f"--upstream {guard.metadata.name}=URL" for guard in unnamed)
        raise UserError(f"Say which servers each guard of {options.file} has: {flags}.")
    for guard in guards:
        schemes = {url.is_tls for url in upstreams_of(guard, options)}
        if False in schemes and (True in schemes or guard.spec.backend.tls):
            cause = "backend.tls" if guard.spec.backend.tls else "an https:// upstream"
            raise UserError(f"The guard {guard.metadata.name} has {cause}, so all its upstreams must be https://.")
        if guard.spec.backend.picker_tls and not all(url.is_tls for url in pickers_of(guard, options)):
            raise UserError(f"The guard {guard.metadata.name} has backend.pickerTls, so its picker must be https://.")
    picked = [guard for guard in guards if pickers_of(guard, options)]
    if options.self_signed_picker and picked and all(guard.spec.backend.picker_tls for guard in picked):
        raise UserError(
            f"The guard {picked[0].metadata.name} has backend.pickerTls, which verifies its picker's certificate, "
            "and --self-signed-picker says not to. Remove one of them."
        )
    if (options.tokenizer or options.context_length) and len({upstreams_of(one, options) for one in guards}) > 1:
        raise UserError("--tokenizer and --context-length are for one model. Set each guard's spec.model in a file.")
    return guards


def read_guards(options: Options, content: bytes | None) -> list[Guard]:
    if content is not None:
        guards = files.parse_guards(content, str(options.file), _PLACEHOLDER_BACKEND)
    else:
        head = {"apiVersion": API_VERSION, "kind": KIND, "spec": {"backend": _PLACEHOLDER_BACKEND}}
        names = dict.fromkeys(name or "local" for name, _ in options.upstreams) or ["local"]
        guards = [validate(head | {"metadata": {"name": name}}) for name in names]
    return [_with_flags(guard, options) for guard in files.distinct(guards)]


def upstreams_of(guard: Guard, options: Options) -> tuple[Url, ...]:
    wanted = _name_among_upstreams(guard, options)
    return tuple(url for name, url in options.upstreams if name == wanted)


def pickers_of(guard: Guard, options: Options) -> tuple[Url, ...]:
    """One that names nothing is for the upstreams that name nothing, or for the only name that they have."""
    is_default = len({name for name, _ in options.upstreams}) == 1 or _name_among_upstreams(guard, options) is None
    named = tuple(url for name, url in options.pickers if name in _names_of(guard))
    return named or tuple(url for name, url in options.pickers if name is None and is_default)


def gaps(guard: Guard, guarded: Guarded, *, is_alone: bool) -> Iterator[str]:
    """What is missing, or cannot take effect. `guard` is as the user wrote it."""
    yield from (*(problem.message for problem in guarded.problems), *guarded.notes)
    if guarded.plan and guarded.learned:
        yield from _unknowns(guarded.plan.policy.model, guarded.learned, is_alone)
    if is_alone and (guard.spec.hostnames or guard.spec.target_refs):
        yield "A guard that is alone serves every host, so hostnames and targetRefs have no effect."
    elif guard.spec.target_refs:
        yield "`run` attaches to no other gateway, so targetRefs have no effect."
    if guard.spec.backend.inference_pool and guarded.plan and not guarded.plan.picker:
        yield "`run` reads no InferencePool, so the guard balances by itself. Give the pool's picker in --picker."
    for name, tls in (("tls", guard.spec.backend.tls), ("pickerTls", guard.spec.backend.picker_tls)):
        if tls and tls.ca_secret_ref:
            yield f"`run` reads no Secret, so backend.{name}.caSecretRef has no effect. --ca-file takes its place."
    if guard.spec.health.action is HealthAction.RESTART:
        yield "`run` cannot restart a server, so health.action Restart only quarantines."


def _unknowns(model: ModelPolicy, learned: Learned, is_alone: bool) -> Iterator[str]:
    ours, engines = model.context_length, learned.model.context_length
    yield from learned.notes
    if learned.unauthorized:
        yield f"The engine refused our questions. Put its API key in {API_KEY_VARIABLE}."
    if learned.untrusted:
        yield f"{learned.untrusted} {TRUST_ADVICE}"
    if model.tokenizer is None:
        fix = "Give --tokenizer." if is_alone else "Set model.tokenizer."
        yield f"The tokenizer is missing, so prompts are not counted. Answers are still judged. {fix}"
    if ours is None:
        fix = "Give --context-length." if is_alone else "Set model.contextLength."
        yield f"The context length is missing, so overflows are not caught. {fix}"
    elif engines and ours > engines:
        yield f"The context length is set to {ours}, but the engine reports {engines}, so overflows will reach it."
    if not model.names and not is_alone:
        yield "No model name is known, so a shared host cannot choose this guard. Set model.names."


def _name_among_upstreams(guard: Guard, options: Options) -> str | None:
    """A guard that no upstream names gets those that name nothing."""
    given = {name for name, _ in options.upstreams}
    return next((name for name in _names_of(guard) if name in given), None)


def _names_of(guard: Guard) -> tuple[str, ...]:
    return guard.key, guard.metadata.name, guard.spec.backend.name


def _with_flags(guard: Guard, options: Options) -> Guard:
    model = guard.spec.model
    tokenizer = _located(options.tokenizer, Path()) or _located(model.tokenizer, (options.file or Path()).parent)
    flags = {"tokenizer": tokenizer, "context_length": options.context_length or model.context_length}
    spec = guard.spec.model_copy(update={"model": model.model_copy(update=flags)})
    return guard.model_copy(update={"spec": spec})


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
