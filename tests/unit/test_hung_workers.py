"""Which waiting requests are given up when one rank, or one prefill worker, is hung."""

from dataclasses import dataclass

import pytest

from inferenceguard_filters.attempts.steering import Steering
from inferenceguard_filters.attempts.traffic import Meters
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.contract.policy.workers import Workers


@dataclass(eq=False)
class Waiting:
    steering: Steering
    heard_at: float
    may_be_given_up_in_doubt: bool = True
    times_given_up: int = 0

    def give_up(self):
        self.times_given_up += 1


@pytest.mark.parametrize(
    ("replica", "steering", "silent_seconds", "is_given_up"),
    [
        pytest.param("a", Steering(), 70, True, id="it-may-be-on-the-hung-rank"),
        pytest.param("a", Steering(rank=1), 70, True, id="it-is-on-it"),
        pytest.param("a", Steering(), 5, False, id="it-flows-so-it-is-on-another"),
        pytest.param("a", Steering(rank=0), 70, False, id="it-is-pinned-to-another"),
        pytest.param("b", Steering(), 70, False, id="another-replica"),
        pytest.param("b", Steering(prefill="p"), 70, True, id="the-hung-prefill-worker"),
        pytest.param("b", Steering(prefill="q"), 70, False, id="another-prefill-worker"),
    ],
)
def test_only_a_silent_request_that_may_have_met_the_worker(replica, steering, silent_seconds, is_given_up):
    policy = Policy(name="g", replicas=("a", "b"), workers=Workers(hung_ranks={"a": (1,)}, hung_prefillers=("p",)))
    meters, attempt = Meters(clock=lambda: 1000), Waiting(steering, 1000 - silent_seconds)
    meters.start("g", replica).open.add(attempt)
    meters.give_up_on_workers(policy)
    meters.give_up_on_workers(policy)
    assert attempt.times_given_up == is_given_up


def test_an_answer_that_may_be_under_way_unseen_is_kept_if_it_could_not_start_again():
    meters, attempt = Meters(clock=lambda: 1000), Waiting(Steering(), 0, may_be_given_up_in_doubt=False)
    meters.start("g", "a").open.add(attempt)
    meters.give_up_on_workers(Policy(name="g", replicas=("a",), workers=Workers(hung_ranks={"a": (1,)})))
    assert not attempt.times_given_up
