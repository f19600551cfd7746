import hashlib

import pytest

from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.quotas import QuotaPolicy, override_digest
from inferenceguard_filters.quotas.claims import Balance, Demand, claims_for, verdict

SECRET_HASH = "sha256:" + hashlib.sha256(b"sk-secret").hexdigest()
OVERRIDES = {override_digest("batch"): 50_000, override_digest(SECRET_HASH): 7000}
SMALL = Demand(100, True, 50)


def claim(key, demand=SMALL, guard="team-a/llama", **settings):
    quota = QuotaPolicy(name="teams", header="x-team", tokens=1000, per_seconds=60, overrides=OVERRIDES, **settings)
    (only,), fault = claims_for(Policy(name=guard, quotas=(quota,)), {"x-team": key} if key else {}, demand)
    return only, fault


@pytest.mark.parametrize(
    ("demand", "tokens", "status"),
    [
        pytest.param(Demand(100, True, 900), 1000, None, id="fits-exactly"),
        pytest.param(Demand(100, True, 901), 1000, 400, id="can-never-fit"),
        pytest.param(Demand(5000, False, 10), 1000, None, id="not-refused-on-a-guess"),
        pytest.param(Demand(100, True, None), 200, None, id="no-limit-takes-a-tenth"),
        pytest.param(Demand(100, True, None, ceiling_tokens=8192), 1000, None, id="our-ceiling-is-not-their-fault"),
        pytest.param(Demand(100, True, 0), 100, None, id="embeddings"),
    ],
)
def test_what_a_request_reserves(demand, tokens, status):
    only, fault = claim("a", demand)
    assert (only.tokens, fault and fault.status) == (tokens, status)


@pytest.mark.parametrize(
    ("key", "limit"),
    [("batch", 50_000), ("Bearer sk-secret", 7000), (SECRET_HASH, 1000), ("other", 1000), (None, 1000)],
)
def test_overrides(key, limit):
    assert claim(key)[0].limit == limit


def test_counters_are_shared_within_a_namespace_and_never_across():
    counter = claim("Bearer sk-1")[0].counter
    assert counter == "{team-a}:teams:" + hashlib.sha256(b"sk-1").hexdigest()[:32]
    assert claim("bearer \t sk-1", guard="team-a/other")[0].counter == counter
    assert claim("Bearer sk-1", guard="team-b/llama")[0].counter != counter
    assert claim("shared")[0].counter != claim(None)[0].counter


def test_a_missing_key_can_be_refused():
    assert claim(None, requires_key=True)[1].code == "quota_key_missing"


@pytest.mark.parametrize(
    ("balance", "remaining", "retry_after"),
    [
        pytest.param(Balance(800, 50, 41.2), "0", None, id="just-fits"),
        pytest.param(Balance(800, 51, 41.2), "149", "1", id="only-reservations-in-the-way"),
        pytest.param(Balance(1200, 0, 41.2), "0", "42", id="spent"),
    ],
)
def test_headers(balance, remaining, retry_after):
    fault, headers = verdict([claim("a")[0]], [balance])
    assert (headers["x-ratelimit-remaining-tokens"], headers.get("retry-after")) == (remaining, retry_after)
    assert (fault is None) == (retry_after is None)
    assert "x-should-retry" not in headers


@pytest.mark.parametrize(("spent", "helps"), [(900, True), (1000, False)])
def test_a_lower_limit_is_advised_only_if_it_could_help(spent, helps):
    fault, _ = verdict([claim("a")[0]], [Balance(spent, 0, 30)])
    assert ("lower max_tokens" in fault.message) == helps
