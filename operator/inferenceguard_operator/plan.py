"""Resource → plan: one guard with its defaults applied and its gaps filled. Everything downstream reads only this."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.access import Tls
from inferenceguard_filters.contract.policy.model import BudgetPolicy, ModelPolicy
from inferenceguard_filters.contract.policy.quotas import QuotaPolicy, override_digest
from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy, Watch
from inferenceguard_filters.detectors import DEFAULT_CHECKS, WITH_SLIPS
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.spec import Guard, Mode, Routing, Spec
from inferenceguard_operator.spec.base import seconds
from inferenceguard_operator.spec.model import Model
from inferenceguard_operator.spec.quotas import OnMissingKey, Quota

_CREDENTIAL_HEADER = re.compile("auth|key|token|secret|cookie|password", re.IGNORECASE)


class PickerServer(NamedTuple):
    address: Address
    uses_tls: bool
    verified_as: Tls | None = None
    """The authorities and the name of its certificate. Without them any is taken, as llm-d makes its own."""


class Picker(NamedTuple):
    """An endpoint picker, which chooses each request's replica."""

    servers: tuple[PickerServer, ...] = ()
    """Those that are ready."""
    fails_open: bool = False
    """While it is down, the guard chooses. Otherwise requests get a 503."""
    timeout_seconds: float = 65
    """For its choice. By default llm-d's flow control queues a request for up to 60 s, and then refuses it."""


@dataclass(frozen=True)
class Plan:
    policy: Policy
    """For the processors. Envoy's endpoints are its `replicas`."""
    hostnames: tuple[str, ...] = ()
    extra_paths: tuple[str, ...] = ()
    retries: int = 1
    routing: Routing = Routing.AFFINITY
    fallback: "Plan | None" = None
    """The guard that takes what this one cannot serve. It has no fallback itself."""
    picker: Picker | None = None

    @property
    def is_down(self) -> bool:
        return not self.policy.replicas or self.policy.health.all_bad

    def with_picker(self, picker: Picker | None, spec: Spec) -> "Plan":
        if picker and (timeout := spec.responses.picker_timeout):
            picker = picker._replace(timeout_seconds=seconds(timeout))
        return replace(self, picker=picker)

    def with_policy(self, **fields: object) -> "Plan":
        return replace(self, policy=self.policy.model_copy(update=fields))


def plan_for(guard: Guard, learned: ModelPolicy, replicas: Sequence[str], api_key: str | None = None) -> Plan:
    """What the spec says wins over what was `learned` from the engine."""
    spec = guard.spec
    policy = Policy(
        name=guard.key,
        enforce=spec.mode is Mode.ENFORCE,
        fail_closed=spec.fails_closed,
        model=_model(spec.model, learned),
        budget=BudgetPolicy(**spec.budget.model_dump()),
        responses=_responses(spec),
        quotas=tuple(map(_quota, spec.quotas)),
        replicas=tuple(sorted(set(replicas))),
        api_key=api_key,
    )
    hostnames = tuple(dict.fromkeys(spec.hostnames))
    return Plan(policy, hostnames, tuple(spec.backend.extra_paths), spec.responses.retries, spec.routing)


def _model(given: Model, learned: ModelPolicy) -> ModelPolicy:
    stated = given.model_dump() | {"names": tuple(dict.fromkeys(given.names))}
    stated["other_names"] = tuple(name for name in learned.names if given.names and name not in given.names)
    return learned.model_copy(update={name: value for name, value in stated.items() if value})


def _responses(spec: Spec) -> ResponsePolicy:
    checks = {code.value: spec.responses.checks.get(code, default) for code, default in DEFAULT_CHECKS.items()}
    if checks[Code.TOKEN_LOOP] is not Action.ENFORCE:  # The longer check would only cut the same loops later.
        checks[Code.DEGENERATE_OUTPUT] = spec.responses.checks.get(Code.DEGENERATE_OUTPUT, Action.OBSERVE)
    promises = tuple(code.value for code in WITH_SLIPS if code not in spec.responses.checks)
    checks |= dict.fromkeys(promises, Action.OBSERVE)
    if spec.mode is Mode.OBSERVE:
        checks = {code: Action.OFF if action is Action.OFF else Action.OBSERVE for code, action in checks.items()}
    return ResponsePolicy(
        watch=Watch.WHOLE_STREAM if spec.responses.resume else spec.responses.watch,
        first_output_timeout_seconds=seconds(spec.responses.first_output_timeout or "300s"),
        first_output_timeout_is_firm=spec.responses.first_output_timeout is not None,
        idle_timeout_seconds=seconds(spec.responses.idle_timeout or "120s"),
        idle_timeout_is_firm=spec.responses.idle_timeout is not None,
        timeout_seconds=seconds(spec.responses.timeout),
        resume=spec.responses.resume,
        log_excerpts=spec.responses.log_excerpts,
        retries=spec.responses.retries,
        checks=checks,
        enforced_promises=promises if spec.mode is Mode.ENFORCE else (),
        callers_may_observe=tuple(spec.responses.callers_may_observe),
    )


def _quota(quota: Quota) -> QuotaPolicy:
    return QuotaPolicy(
        name=quota.name,
        header=quota.key.header.lower(),
        tokens=quota.tokens,
        per_seconds=seconds(quota.per),
        overrides={override_digest(key): tokens for key, tokens in quota.overrides.items()},
        requires_key=quota.on_missing_key is OnMissingKey.REJECT,
        key_is_secret=quota.key.secret or bool(_CREDENTIAL_HEADER.search(quota.key.header)),
    )
