"""Which requests count as one caller's, and so share a turn."""

import pytest

from inferenceguard_filters import dialects
from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.quotas import QuotaPolicy

TEAMS = (QuotaPolicy(name="teams", header="x-team", tokens=100, per_seconds=60),)
KEY, FROM = "authorization", "x-forwarded-for"


def caller(headers, guard="ns/one"):
    return Arrival(Policy(name=guard, quotas=TEAMS), dialects.DIALECTS["chat"], headers).caller


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        pytest.param({"x-team": "a", KEY: "1"}, {"x-team": "a", KEY: "2"}, True, id="a-team-with-two-keys"),
        pytest.param({"x-team": "a", KEY: "1"}, {"x-team": "b", KEY: "1"}, False, id="two-teams-with-one-key"),
        pytest.param({KEY: "Bearer k", FROM: "::1"}, {"x-api-key": "k", FROM: "::2"}, True, id="one-key-spelt-twice"),
        pytest.param({KEY: "1", FROM: "::1"}, {KEY: "2", FROM: "::1"}, False, id="two-keys-at-one-address"),
        pytest.param({FROM: "10.0.0.1"}, {FROM: "10.0.0.2"}, False, id="two-addresses"),
        pytest.param({FROM: "1.1.1.1, 10.0.0.1"}, {FROM: "2.2.2.2,10.0.0.1"}, True, id="an-address-a-client-wrote"),
    ],
)
def test_callers_are_told_apart_by_quota_key_then_api_key_then_address(one, other, same):
    assert (caller(one) == caller(other)) is same


def test_a_caller_belongs_to_one_guard_and_holds_no_key():
    assert caller({KEY: "secret"}) != caller({KEY: "secret"}, guard="ns/two")
    assert "secret" not in repr(caller({KEY: "secret"}))
