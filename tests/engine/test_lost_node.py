"""Two real groups of two nodes, of which one loses its second node. benchmarks/lost_node.py says how, and how fast."""

import pytest

from rigs.real import lost_node, started
from rigs.real.lost_node import DIRECT, ERROR, GUARDED, RESUMING, TIMED_OUT, WHOLE
from rigs.real.vllm_nodes import TwoNodes

pytestmark = [pytest.mark.vllm, pytest.mark.fleet]


@pytest.fixture(scope="module")
def stage():
    with started("vllm-nodes") as urls, lost_node.control_plane() as install:
        yield install, [TwoNodes.at(url) for url in urls]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("freeze", "Unresponsive"), ("cut", "Unresponsive"), pytest.param("kill", "PodLost", id="killed")],
)
def test_with_resume_no_caller_sees_an_error(fault, reason, stage):
    lost_node.report(fault, outcome := lost_node.play(*stage, fault))
    assert (outcome.leader_health, reason in outcome.reasons) == (200, True)
    assert outcome.tally(DIRECT, live=True) == {WHOLE: 1, TIMED_OUT: 1}
    assert outcome.tally(DIRECT, live=False) == {WHOLE: 6, TIMED_OUT: 6}
    assert outcome.tally(GUARDED, live=True) == {WHOLE: 1, ERROR: 1}
    assert outcome.tally(GUARDED, live=False) == {WHOLE: 12}
    assert [call.outcome for call in outcome.calls[RESUMING]] == [WHOLE] * 14
    assert fault == "kill" or outcome.reasons["Silent"] < outcome.reasons[reason]
