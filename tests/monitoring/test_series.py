"""Which series exist, and for how long."""

import re
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry

from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.detectors import DEFAULT_CHECKS
from inferenceguard_filters.dialects.update import Usage
from inferenceguard_filters.telemetry import metrics as telemetry
from inferenceguard_filters.telemetry.teams import MAX_TEAMS

EMPTY = Fault(Code.EMPTY_RESPONSE, "Nothing came back.")
QUOTA = {"name": "teams", "header": "x-team", "tokens": 100, "per_seconds": 60}


class Metrics(telemetry.Telemetry):
    def __init__(self):
        self.now, self.registry = 0, CollectorRegistry()
        super().__init__(self.registry, lambda: self.now)

    def apply(self, **policy):
        self.keep_only([Policy(name="team/llama", **{"responses": {"checks": DEFAULT_CHECKS}} | policy)])

    def samples(self, name=""):
        return [one for family in self.registry.collect() for one in family.samples if name in one.name]

    def values(self, label):
        return {one.labels[label] for one in self.samples() if label in one.labels}

    def faults(self):
        return {one.labels["replica"]: one.value for one in self.samples("faults") if one.value}


@pytest.fixture
def metrics():
    return Metrics()


@pytest.mark.parametrize("enforce", [True, False])
def test_no_event_of_a_guard_makes_a_new_counter(metrics, enforce):
    checks = dict.fromkeys((Code.EMPTY_RESPONSE, Code.ENGINE_ERROR), "Enforce" if enforce else "Observe")
    metrics.apply(enforce=enforce, replicas=["a:1"], quotas=[QUOTA], responses={"checks": checks})
    before = metrics.samples("_total")
    for code in (*checks, Code.CONTEXT_LENGTH_EXCEEDED):
        metrics.fault("team/llama", "id", Fault(code, ""), enforce, "a:1", 1)
    metrics.refusal("team/llama", "id", Fault(Code.QUOTA_EXCEEDED, ""), enforce)
    metrics.requests.labels("team/llama", "messages").inc()
    metrics.rescues.labels("team/llama").inc()
    metrics.clamps.labels("team/llama", telemetry.label(enforce)).inc()
    metrics.quota_tokens.labels("team/llama", "teams").inc()
    metrics.unjudged.labels("team/llama", "quota", "not_charged").inc()
    after = metrics.samples("_total")
    assert [one.labels for one in after] == [one.labels for one in before]
    assert (sum(one.value for one in before), sum(one.value for one in after)) == (0, 9)


def test_every_reason_for_not_judging_starts_at_zero():
    source = "".join(path.read_text() for path in Path(telemetry.__file__).parents[1].rglob("*.py"))
    used = set(re.findall(r'(?:give_up\(|unjudged=|_passes_unchecked\("\w+", )"(\w+)"', source))
    assert len(used) > 4
    assert used <= {reason for reasons in telemetry.UNJUDGED.values() for reason in reasons}


def test_a_quarantined_replicas_faults_stay_to_be_scraped_and_then_go(metrics):
    metrics.apply(replicas=["a:1", "b:1"])
    metrics.fault("team/llama", "id", EMPTY, True, "a:1", 1)
    metrics.apply(replicas=["b:1"])
    metrics.now = 300
    metrics.fault("team/llama", "id", EMPTY, True, "a:1", 1)
    metrics.apply(replicas=["b:1", "c:1"])
    assert metrics.faults() == {"a:1": 2}
    metrics.now = 700
    metrics.apply(replicas=["b:1", "c:1"])
    assert metrics.values("replica") == {"b:1", "c:1"}


def test_a_replica_that_returns_keeps_its_count(metrics):
    metrics.apply(replicas=["a:1"])
    metrics.fault("team/llama", "id", EMPTY, True, "a:1", 1)
    for metrics.now, replicas in ((1, []), (2, ["a:1"]), (5000, ["a:1"])):
        metrics.apply(replicas=replicas)
    assert metrics.faults() == {"a:1": 1}


def test_churn_does_not_grow_the_series(metrics):
    counts = []
    for turn in range(40):
        metrics.now = turn * 100
        metrics.apply(replicas=[f"{turn}:1"], quotas=[QUOTA | {"name": f"q{turn}"}], model={"names": [f"m{turn}"]})
        metrics.answered("team/llama", "chat", 1, Usage(3, 4))
        counts.append(len(metrics.samples()))
    assert len(set(counts[10:])) == 1


def test_an_address_that_is_no_replica_is_not_a_label(metrics):
    metrics.apply(replicas=["a:1"])
    metrics.fault("team/llama", "id", EMPTY, True, "elsewhere:1", 1)
    assert metrics.faults() == {"": 1}


def test_a_stream_that_outlives_its_guard_does_not_bring_it_back(metrics):
    metrics.apply(replicas=["a:1"])
    metrics.answered("team/llama", "chat", 1, Usage(3, 4))
    metrics.keep_only([])
    metrics.answered("team/llama", "chat", 1, Usage(3, 4))
    metrics.fault("team/llama", "id", EMPTY, True, "a:1", 1)
    assert metrics.values("guard") == {""}

    metrics.apply(replicas=["a:1"])
    metrics.fault("team/llama", "id", EMPTY, True, "a:1", 1)
    assert metrics.faults() == {"": 1, "a:1": 1}


def test_the_model_labels_follow_the_policy(metrics):
    for model, labels in (({}, ("generic", "")), ({"engine": "vLLM", "names": ["llama", "lora"]}, ("vllm", "llama"))):
        metrics.apply(model=model)
        metrics.answered("team/llama", "chat", 1, Usage(3, 4))
        assert (*metrics.values("gen_ai_provider_name"), *metrics.values("gen_ai_request_model")) == labels


def test_time_per_token_leaves_out_the_first_token_and_its_wait(metrics):
    metrics.apply()
    metrics.answered("team/llama", "messages", 3, Usage(9, 5), began_after=1)
    metrics.answered("team/llama", "messages", 3, Usage(9, 1), began_after=1)
    metrics.answered("team/llama", "embeddings", 3, Usage(9, 5))
    assert [one.value for one in metrics.samples("per_output_token") if "le" not in one.labels] == [1, 0.5]
    assert metrics.values("gen_ai_operation_name") == {"chat", "embeddings"}


def test_a_flood_of_keys_cannot_grow_the_series_or_displace_an_active_team(metrics):
    metrics.apply(quotas=[QUOTA])
    for key in range(3 * MAX_TEAMS):
        metrics.charged("team/llama", "teams", f"k{key}", 2)
    metrics.charged("team/llama", "teams", "listed", 2, has_override=True)
    tokens = {one.labels["team"]: one.value for one in metrics.samples("team_tokens")}
    assert (len(tokens), tokens["(other)"], tokens["listed"]) == (MAX_TEAMS + 2, 4 * MAX_TEAMS, 2)
    metrics.now = 4000
    for team in ("k0", "new"):
        metrics.charged("team/llama", "teams", team, 2)
    assert metrics.values("team") == tokens.keys() - {"k1"} | {"new"}


def test_keys_that_become_secret_leave_the_page(metrics):
    metrics.apply(quotas=[QUOTA | {"key_is_secret": False}])
    metrics.charged("team/llama", "teams", "search", 2)
    metrics.apply(quotas=[QUOTA | {"key_is_secret": False}], replicas=["a:1"])
    assert metrics.values("team") == {"search"}
    metrics.apply(quotas=[QUOTA])
    assert metrics.values("team") == set()


def test_excerpts_are_opt_in_short_and_few(metrics):
    def excerpts():
        fault = Fault(Code.ENGINE_ERROR, "", engine_said="x" * 999)
        return [text for _ in range(20) if (text := metrics.excerpt("team/llama", fault, None))]

    for metrics.now, wanted, count in ((0, False, 0), (1, True, 6), (60, True, 0), (61, True, 6), (200, False, 0)):
        metrics.apply(responses={"log_excerpts": wanted})
        assert excerpts() == ["x" * 200] * count


def test_a_fault_names_its_pod_even_out_of_rotation_and_a_reused_address_starts_afresh(metrics):
    metrics.apply(replicas=["a:1"], pods={"a:1": "llama-0"})
    metrics.apply(replicas=[])
    metrics.fault("team/llama", "id", EMPTY, True, "a:1", 1)
    assert [one.labels["replica_pod"] for one in metrics.samples("faults") if one.value] == ["llama-0"]
    metrics.apply(replicas=["a:1"], pods={"a:1": "llama-1"})
    assert (metrics.values("replica_pod"), metrics.faults()) == ({"llama-1"}, {})


def test_a_model_has_series_only_while_the_replicas_list_it(metrics):
    metrics.apply(replicas=["a:1"], model={"names": ["llama"], "other_names": ["sql"]})
    for model in ("llama", "sql", "made-up"):
        metrics.fault("team/llama", "id", EMPTY, True, "a:1", 1, model=model)
        metrics.began("team/llama", "chat", 1, model=model)
    assert metrics.values("model") == metrics.values("gen_ai_request_model") == {"llama", "sql", ""}
    metrics.apply(replicas=["a:1"], model={"names": ["llama"]})
    assert metrics.values("model") == metrics.values("gen_ai_request_model") == {"llama", ""}
