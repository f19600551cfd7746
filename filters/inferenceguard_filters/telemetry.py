"""Metrics and fault logs. Metric names are public API. No label holds anything that a client wrote."""

import logging
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics
from prometheus_client.metrics import MetricWrapperBase

from inferenceguard_filters.answers.update import Usage
from inferenceguard_filters.errors import Fault
from inferenceguard_filters.logs import describe_bug
from inferenceguard_filters.policy import Policy

_log = logging.getLogger(__name__)

_LATENCY_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)
_DRIFT_TOKENS = (0, 1, 2, 4, 16, 64, 256, 1024)
# These three are the OpenTelemetry GenAI conventions' own.
_TOKENS = tuple(4**power for power in range(14))
_DURATION_SECONDS = tuple(0.01 * 2**power for power in range(14))
_FIRST_TOKEN_SECONDS = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)


class Telemetry:
    def __init__(self, registry: CollectorRegistry) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry
        self._by_guard: list[MetricWrapperBase] = []
        self._replicas: dict[str, set[str]] = {}
        self.requests = self._counter("requests", "Requests that reached the guard.", "api")
        self.rescues = self._counter("rescues", "Good answers that came from a retry.")
        self.clamps = self._counter("clamps", "Requests whose output limit was lowered.", "enforced")
        self.unjudged = self._counter("unjudged", "Requests and answers that passed unchecked.", "stage", "reason")
        self.quota_tokens = self._counter("quota_tokens", "Tokens charged to a quota.", "quota")
        self._faults = self._counter("faults", "Bad answers, one per attempt.", "replica", "code", "enforced")
        self._refusals = self._counter("refusals", "Requests refused before the engine.", "code", "enforced")
        self.check_seconds = self._histogram(
            "inferenceguard_check_duration_seconds",
            "Our own time on a request or an answer.",
            _LATENCY_SECONDS,
            "stage",
        )
        self.drift = self._histogram(
            "inferenceguard_count_drift_tokens", "Distance of our prompt count from the engine's.", _DRIFT_TOKENS
        )
        self.first_token_seconds = self._histogram(
            "gen_ai_server_time_to_first_token_seconds", "Time to a stream's first output.", _FIRST_TOKEN_SECONDS
        )
        self._duration_seconds = self._histogram(
            "gen_ai_server_request_duration_seconds", "Time to the end of a good answer.", _DURATION_SECONDS
        )
        self._tokens = self._histogram(
            "gen_ai_client_token_usage", "Tokens that the engine reported.", _TOKENS, "gen_ai_token_type"
        )

    def refusal(self, guard: str, request_id: str, fault: Fault, enforced: bool) -> None:
        self._refusals.labels(guard, fault.code, label(enforced)).inc()
        _log.info(fault.message, extra={"fields": _fields(guard, request_id, fault, enforced)})

    def fault(self, guard: str, request_id: str, fault: Fault, enforced: bool, replica: str, attempt: int) -> None:
        known = replica if replica in self._replicas.get(guard, ()) else ""
        self._faults.labels(guard, known, fault.code, label(enforced)).inc()
        fields = _fields(guard, request_id, fault, enforced) | {"replica": replica, "attempt": attempt}
        _log.warning(fault.message, extra={"fields": fields})

    def bug(self, guard: str, request_id: str, error: BaseException) -> None:
        fields = {"guard": guard, "request_id": request_id, "error": describe_bug(error)}
        _log.error("A check failed with an error of ours. Please report it.", extra={"fields": fields})

    def answered(self, guard: str, seconds: float, usage: Usage) -> None:
        self._duration_seconds.labels(guard).observe(seconds)
        for kind, tokens in (("input", usage.prompt_tokens), ("output", usage.completion_tokens)):
            if tokens is not None:
                self._tokens.labels(guard, kind).observe(tokens)

    def keep_only(self, policies: Iterable[Policy]) -> None:
        """Drops the series of guards and replicas that are gone, so that pod churn cannot grow them for ever."""
        before, self._replicas = self._replicas, {policy.name: set(policy.replicas) for policy in policies}
        for guard, replicas in before.items():
            if guard not in self._replicas:
                for metric in self._by_guard:
                    metric.remove_by_labels({"guard": guard})
            for replica in replicas - self._replicas.get(guard, replicas):
                self._faults.remove_by_labels({"guard": guard, "replica": replica})

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        counter = Counter(f"inferenceguard_{name}_total", text, ("guard", *labels), registry=self._registry)
        self._by_guard.append(counter)
        return counter

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        histogram = Histogram(name, text, ("guard", *labels), buckets=buckets, registry=self._registry)
        self._by_guard.append(histogram)
        return histogram


def label(flag: bool) -> str:
    return "true" if flag else "false"


def _fields(guard: str, request_id: str, fault: Fault, enforced: bool) -> dict[str, object]:
    return {"guard": guard, "request_id": request_id, "code": fault.code, "enforced": enforced}
