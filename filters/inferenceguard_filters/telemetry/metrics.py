"""Metrics and fault logs. Metric names are public API. Only `team` may hold a client's text.

Prometheus sees an event as the difference between two scrapes. So each counter exists at zero before its first event,
and a replica's series outlive its time in rotation: it is often quarantined seconds after its faults.
"""

import functools
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.quotas import QuotaPolicy
from inferenceguard_filters.contract.policy.responses import Action
from inferenceguard_filters.contract.spot_results import SpotResult
from inferenceguard_filters.dialects import DIALECTS
from inferenceguard_filters.dialects.answer import Choice
from inferenceguard_filters.dialects.update import Usage
from inferenceguard_filters.telemetry.excerpts import Excerpts
from inferenceguard_filters.telemetry.logs import describe_bug
from inferenceguard_filters.telemetry.series import Family, Labels, M
from inferenceguard_filters.telemetry.teams import Teams

_log = logging.getLogger(__name__)

Details = Mapping[str, object] | None
"""More fields for a log line. Those that are None are left out."""

Counted = set[bool] | None
"""Whether one request has had an enforced finding (True) or an observed one (False). Each new finding is added."""

_FAULT_LABELS = ("replica", "replica_pod", "model", "code", "enforced")
"""Prometheus gives the name `pod` to the pod that it scrapes."""
_LINGER_SECONDS = 600
_LATENCY_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)
_DRIFT_TOKENS = (0, 1, 2, 4, 16, 64, 256, 1024)
# The OpenTelemetry GenAI conventions' own, and then more: long prompts and reasoning run far past where those end.
_TOKENS = tuple(4**power for power in range(14))
_DURATION_SECONDS = tuple(0.01 * 2**power for power in range(18))
_FIRST_TOKEN_SECONDS = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 120)
_PER_TOKEN_SECONDS = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5)
_OPERATIONS = {
    **dict.fromkeys(("chat", "responses", "messages", "ollama"), "chat"),
    **dict.fromkeys(("embeddings", "ollama_embed"), "embeddings"),
}

_REFUSALS = (
    Code.CONTEXT_LENGTH_EXCEEDED,
    Code.MAX_TOKENS_EXCEEDED,
    Code.NO_HEALTHY_REPLICA,
    Code.GUARD_UNAVAILABLE,
    Code.REQUEST_CRASHES_ENGINE,
)
_QUOTA_REFUSALS = (Code.QUOTA_EXCEEDED, Code.QUOTA_KEY_MISSING)
_RESUME_RESULTS = ("finished", "unsafe", "exhausted", "no_room")
UNJUDGED = {
    "request": ("unreadable", "no_tokenizer", "inexact", "counting_failed", "unknown_path", "overload"),
    "response": ("unknown_format", "too_large", "internal_error", "overload"),
    "quota": ("store_unavailable", "not_charged"),
}


class Telemetry:
    def __init__(self, registry: CollectorRegistry, clock: Callable[[], float] = time.monotonic) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry, self._clock = registry, clock
        self._guards: dict[str, Policy] = {}
        self._left_at: dict[tuple[str, str], float] = {}
        """By guard and replica."""
        self._pods: dict[tuple[str, str], str] = {}
        """The name of each replica that has series, likewise."""
        self._recent_faults: deque[tuple[str, str, int]] = deque(maxlen=1024)
        """The request id, replica and attempt of the latest enforced faults."""
        self._excerpts: dict[str, Excerpts] = {}
        self._teams: dict[tuple[str, str], Teams] = {}
        """By guard and quota."""
        self._families: list[Family[Any]] = []
        self._by_model: list[Family[Histogram]] = []
        self.requests = self._counter("requests", "Requests that reached the guard.", "api")
        self.rescues = self._counter("rescues", "Good answers that came from a retry.")
        self.resumes = self._counter("resumes", "What became of streams that a guard would resume.", "result")
        self.batched = self._counter("batched", "Streams that were judged in larger pieces, under load.", "by")
        self.picker_gaps = self._counter("picker_gaps", "Requests that a picker did not see through.", "reason")
        self.demand = self._counter("demand", "Requests that found the guard with no replica.")
        self._fallbacks = self._counter("fallbacks", "Requests that went on to the guard's fallback.")
        self.clamps = self._counter("clamps", "Requests whose output limit was lowered.", "enforced")
        self.unjudged = self._counter("unjudged", "Requests and answers that passed unchecked.", "stage", "reason")
        self.spot_checks = self._counter("spot_checks", "What became of answers drawn for a spot check.", "result")
        self.spot_check_tokens = self._counter("spot_check_tokens", "Tokens that engines read for spot checks.")
        self.quota_tokens = self._counter("quota_tokens", "Tokens charged to a quota.", "quota")
        self._team_tokens = self._counter("team_tokens", "Tokens charged to one key of a quota.", "quota", "team")
        self._team_requests = self._counter("team_requests", "Requests charged to that key.", "quota", "team")
        self._faults = self._counter("faults", "Bad answers, one per attempt.", *_FAULT_LABELS)
        self._repeats = self._counter(
            "repeats", "Refusals, clamps and faults of a request that already had one.", *_FAULT_LABELS, "kind"
        )
        self._refusals = self._counter("refusals", "Requests refused before the engine.", "code", "enforced")
        self.check_seconds = self._histogram(
            "check_duration_seconds", "Our own time on a request or an answer.", _LATENCY_SECONDS, "stage"
        )
        self.drift = self._histogram("count_drift_tokens", "How far our count is from the engine's.", _DRIFT_TOKENS)
        self._first_token_seconds = self._gen_ai(
            "server_time_to_first_token_seconds", "Time to a good stream's first output.", _FIRST_TOKEN_SECONDS
        )
        self._per_token_seconds = self._gen_ai(
            "server_time_per_output_token_seconds", "Time for each token after the first.", _PER_TOKEN_SECONDS
        )
        self._duration_seconds = self._gen_ai(
            "server_request_duration_seconds", "Time to the end of an answer.", _DURATION_SECONDS, "error_type"
        )
        self._tokens = self._gen_ai(
            "client_token_usage", "Tokens that the engine reported.", _TOKENS, "gen_ai_token_type"
        )
        self.load = Gauge(
            "inferenceguard_processor_load", "How busy the processor is. At 1 it just keeps up.", registry=registry
        )
        self.unjudged.labels("", "request", "unknown_route")

    def clamp(self, guard: str, enforced: bool, counted: Counted = None) -> None:
        self.clamps.labels(guard, label(enforced)).inc()
        self._count_repeat("clamps", (guard, "", "", "", ""), enforced, counted)

    def refusal(
        self,
        guard: str,
        request_id: str,
        fault: Fault,
        enforced: bool,
        details: Details = None,
        counted: Counted = None,
    ) -> None:
        self._refusals.labels(guard, fault.code, label(enforced)).inc()
        self._count_repeat("refusals", (guard, "", "", "", fault.code), enforced, counted)
        _log.info(fault.message, extra={"fields": _fields(guard, request_id, fault, enforced, details)})

    def fault(
        self,
        guard: str,
        request_id: str,
        fault: Fault,
        enforced: bool,
        replica: str,
        attempt: int,
        details: Details = None,
        model: str | None = None,
        counted: Counted = None,
    ) -> None:
        if enforced:
            self._recent_faults.append((request_id, replica, attempt))
        self._count_fault(guard, replica, fault.code, enforced, model, counted)
        fields = _fields(guard, request_id, fault, enforced, details) | {"replica": replica, "attempt": attempt}
        _log.warning(fault.message, extra={"fields": fields})

    def excerpt(self, guard: str, fault: Fault, choice: Choice | None) -> str | None:
        """It follows the guard's latest policy, so turning excerpts off also holds for streams that are open."""
        return self._excerpts[guard].take(fault, choice) if guard in self._excerpts else None

    def charged(self, guard: str, quota: str, team: str, tokens: int, *, has_override: bool = False) -> None:
        self.quota_tokens.labels(guard, quota).inc(tokens)
        if tokens and (teams := self._teams.get((guard, quota))):
            team = team if has_override else teams.label(team)
            self._team_tokens.labels(guard, quota, team).inc(tokens)
            self._team_requests.labels(guard, quota, team).inc()

    def hang_up(self, guard: str, request_id: str, enforced: bool, replica: str, attempt: int) -> None:
        """Envoy has logged it. It is not counted if the attempt had already failed, as after an error event."""
        if (request_id, replica, attempt) in self._recent_faults:
            self._recent_faults.remove((request_id, replica, attempt))
        else:
            policy = self._guards.get(guard)
            model = "" if policy and len(policy.model.listed_names) > 1 else None  # Envoy's log does not say which.
            self._count_fault(
                guard, replica, Code.INCOMPLETE_RESPONSE, enforced, model, {True} if attempt > 1 else None
            )

    def resume(self, guard: str, request_id: str, result: str, message: str, replicas: Iterable[str]) -> None:
        self.resumes.labels(guard, result).inc()
        fields = {"guard": guard, "request_id": request_id, "result": result, "replicas": list(replicas)}
        _log.info(message, extra={"fields": fields})

    def unlikely_answer(self, guard: str, request_id: str, details: Mapping[str, object]) -> None:
        fields = {"guard": guard, "request_id": request_id} | {key: one for key, one in details.items() if one}
        message = "A spot check found this answer far beyond any sound one. It may have been meant for another prompt."
        _log.warning(message, extra={"fields": fields})

    def fell_back(self, origin: Policy) -> None:
        self._fallbacks.labels(origin.name).inc()
        if not origin.replicas:
            self.demand.labels(origin.name).inc()

    def bug(self, guard: str, request_id: str, error: BaseException) -> None:
        fields = {"guard": guard, "request_id": request_id, "error": describe_bug(error)}
        _log.error("A check failed with an error of ours. Please report it.", extra={"fields": fields})

    def began(self, guard: str, api: str, seconds: float, model: str | None = None) -> None:
        self._first_token_seconds.labels(guard, self._model(guard, model), _operation(api)).observe(seconds)

    def failed(self, guard: str, api: str, seconds: float, code: Code, model: str | None = None) -> None:
        self._duration_seconds.labels(guard, self._model(guard, model), _operation(api), code).observe(seconds)

    def answered(
        self,
        guard: str,
        api: str,
        seconds: float,
        usage: Usage,
        began_after: float | None = None,
        model: str | None = None,
    ) -> None:
        labels = guard, self._model(guard, model), _operation(api)
        self._duration_seconds.labels(*labels, "").observe(seconds)
        for kind, tokens in (("input", usage.prompt_tokens), ("output", usage.completion_tokens)):
            if tokens is not None:
                self._tokens.labels(*labels, kind).observe(tokens)
        if began_after is not None and (later_tokens := (usage.completion_tokens or 0) - 1) > 0:
            self._per_token_seconds.labels(*labels).observe((seconds - began_after) / later_tokens)

    def keep_only(self, policies: Iterable[Policy]) -> None:
        """Starts the series of what is new, and drops those of what is gone, so that churn cannot grow them."""
        wanted = {policy.name: policy for policy in policies}
        for guard in self._guards.keys() - wanted.keys():
            self._forget_teams(self._guards.pop(guard).quotas, guard)
            self._excerpts.pop(guard, None)
            for family in self._families:
                family.drop(guard)
        for guard, policy in wanted.items():
            before, self._guards[guard] = self._guards.get(guard), policy
            if before and before != policy:
                self._retire(before, policy)
            if before != policy:
                self._name_replicas(policy)
                self._start_at_zero(policy)
        self._forget_replicas()

    def _model(self, guard: str, model: str | None) -> str:
        """None stands for the guard's first name. One that is no longer listed gets no series, as none would go."""
        names = self._guards[guard].model.listed_names if guard in self._guards else ()
        return next(iter(names), "") if model is None else model if model in names else ""

    def _count_fault(
        self, guard: str, replica: str, code: Code, enforced: bool, model: str | None, counted: Counted
    ) -> None:
        pod = self._pods.get((guard, replica), "")
        labels = guard, replica if pod else "", pod, self._model(guard, model), code
        self._faults.labels(*labels, label(enforced)).inc()
        self._count_repeat("faults", labels, enforced, counted)

    def _count_repeat(self, kind: str, labels: Labels, enforced: bool, counted: Counted) -> None:
        if counted is not None:
            if enforced in counted:
                self._repeats.labels(*labels, label(enforced), kind).inc()
            counted.add(enforced)

    def _name_replicas(self, policy: Policy) -> None:
        """An address that another Pod has taken over starts afresh."""
        guard, pods = policy.name, {one: policy.pods.get(one) or one for one in policy.replicas}
        if reused := {one for one, pod in pods.items() if self._pods.get((guard, one), pod) != pod}:
            self._drop_faults(guard, lambda labels: labels[1] in reused)
        self._pods |= {(guard, one): pod for one, pod in pods.items()}

    def _drop_faults(self, guard: str, unwanted: Callable[[Labels], bool]) -> None:
        self._faults.drop(guard, unwanted)
        self._repeats.drop(guard, unwanted)

    def _start_at_zero(self, policy: Policy) -> None:
        guard, enforced = policy.name, label(policy.enforce)
        for family in (self.rescues, self.demand, self._fallbacks):
            family.labels(guard)
        self.clamps.labels(guard, enforced)
        for result in _RESUME_RESULTS if policy.responses.resume else ():
            self.resumes.labels(guard, result)
        for outcome in SpotResult if policy.health.spot_checks else ():
            self.spot_checks.labels(guard, outcome)
            self.spot_check_tokens.labels(guard)
        for by in ("engine", "proxy"):
            self.batched.labels(guard, by)
        for api in DIALECTS:
            self.requests.labels(guard, api)
        for code in (*_REFUSALS, *(_QUOTA_REFUSALS if policy.quotas else ())):
            self._refusals.labels(guard, code, enforced)
        for quota in policy.quotas:
            self.quota_tokens.labels(guard, quota.name)
            drop_series = functools.partial(self._drop_team, guard, quota.name)
            self._teams.setdefault((guard, quota.name), Teams(self._clock, drop_series))
        if policy.responses.log_excerpts:
            self._excerpts.setdefault(guard, Excerpts(self._clock))
        for stage, reasons in UNJUDGED.items():
            for reason in reasons if stage != "quota" or policy.quotas else ():
                self.unjudged.labels(guard, stage, reason)
        checks = policy.responses.checks
        # An overflow that the engine reports inside a 200 keeps its own code.
        for code_name, action in (checks | {Code.CONTEXT_LENGTH_EXCEEDED: checks.get(Code.ENGINE_ERROR)}).items():
            for replica in policy.replicas if action in (Action.ENFORCE, Action.OBSERVE) else ():
                labels = guard, replica, self._pods[guard, replica], self._model(guard, None), code_name
                self._faults.labels(*labels, label(action is Action.ENFORCE))
                if code_name in policy.responses.enforced_promises:
                    self._faults.labels(*labels, label(True))

    def _retire(self, before: Policy, policy: Policy) -> None:
        guard, quotas = policy.name, {quota.name for quota in policy.quotas}
        self._left_at |= {(guard, replica): self._clock() for replica in set(before.replicas) - set(policy.replicas)}
        self.quota_tokens.drop(guard, lambda labels: labels[1] not in quotas)
        self._forget_teams([quota for quota in before.quotas if quota not in policy.quotas], guard)
        if not policy.responses.log_excerpts:
            self._excerpts.pop(guard, None)
        has_new_engine = _provider(before) != _provider(policy)
        gone = set(before.model.listed_names or ("",)).difference(policy.model.listed_names or ("",))
        for family in self._by_model if has_new_engine or gone else ():
            family.drop(guard, lambda labels: has_new_engine or labels[1] in gone)
        if unlisted := gone - {""}:
            self._drop_faults(guard, lambda labels: labels[3] in unlisted)

    def _forget_teams(self, quotas: Iterable[QuotaPolicy], guard: str) -> None:
        """A quota that changes starts afresh, since its keys may have become secret or lost their overrides."""
        for quota in quotas:
            self._teams.pop((guard, quota.name), None)
            self._drop_team(guard, quota.name, None)

    def _drop_team(self, guard: str, quota: str, team: str | None) -> None:
        for family in (self._team_tokens, self._team_requests):
            family.drop(guard, lambda labels: labels[1] == quota and team in (None, labels[2]))

    def _forget_replicas(self) -> None:
        long_ago = self._clock() - _LINGER_SECONDS
        gone = {key for key, left_at in self._left_at.items() if left_at < long_ago or key[0] not in self._guards}
        self._left_at = {key: left_at for key, left_at in self._left_at.items() if key not in gone}
        gone = {
            (guard, one) for guard, one in gone if guard in self._guards and one not in self._guards[guard].replicas
        }
        self._pods = {key: pod for key, pod in self._pods.items() if key not in gone and key[0] in self._guards}
        for guard in {guard for guard, _ in gone}:
            self._drop_faults(guard, lambda labels: labels[:2] in gone)

    def _counter(self, name: str, text: str, *labels: str) -> Family[Counter]:
        return self._family(Counter(f"inferenceguard_{name}_total", text, ("guard", *labels), registry=self._registry))

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Family[Histogram]:
        names = ("guard", *labels)
        return self._family(Histogram(f"inferenceguard_{name}", text, names, buckets=buckets, registry=self._registry))

    def _gen_ai(self, name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Family[Histogram]:
        names = ("guard", "gen_ai_request_model", "gen_ai_operation_name", *labels, "gen_ai_provider_name")
        histogram = Histogram(f"gen_ai_{name}", text, names, buckets=buckets, registry=self._registry)
        self._by_model.append(family := self._family(histogram, _provider))
        return family

    def _family(self, metric: M, describe: Callable[[Policy | None], Labels] = lambda _: ()) -> Family[M]:
        self._families.append(family := Family(metric, self._guards, describe))
        return family


def label(flag: bool) -> str:
    return "true" if flag else "false"


def _operation(api: str) -> str:
    return _OPERATIONS.get(api, "text_completion")


def _provider(policy: Policy | None) -> Labels:
    return ((policy.model.engine or "generic").lower() if policy else "",)


def _fields(guard: str, request_id: str, fault: Fault, enforced: bool, details: Details) -> dict[str, object]:
    known = {name: value for name, value in (details or {}).items() if value is not None}
    return {"guard": guard, "request_id": request_id, "code": fault.code, "enforced": enforced, **known}
