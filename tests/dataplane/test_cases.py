import pytest

from rigs import cases


@pytest.mark.parametrize("case", cases.marked(lambda case: "peer" not in case))
def test_case(case, single):
    cases.play(case, single.url, *single.engines)


@pytest.mark.parametrize("case", cases.marked(lambda case: "peer" in case))
def test_case_with_a_healthy_peer(case, pair):
    (bad, good), reply = pair.engines, cases.reply_of(case["peer"])
    bad.play(cases.reply_of(case["upstream"]))
    good.play(reply)
    assert [pair.ask(case["request"], case["path"]).body for _ in range(6)] == [reply.body] * 6
    assert bad.received
    assert len(good.received) == 6
