import pytest

from rigs import cases


def _marked(wanted):
    return [
        pytest.param(case, id=case["id"], marks=pytest.mark.spec(case.get("spec")))
        for case in cases.load("core", "field")
        if wanted(case)
    ]


@pytest.mark.parametrize("case", _marked(lambda case: "peer" not in case))
def test_case(case, single):
    (engine,), expect, reply = single.engines, case["expect"], cases.reply_of(case["upstream"])
    engine.play(reply)
    seen = single.ask(case["request"], case["path"])
    if expect["outcome"] == "pass":
        assert (seen.status, seen.cut, seen.body) == (200, False, reply.body)
        assert [request.json for request in engine.received] == [case["request"] | expect.get("forwarded", {})]
    else:
        cases.check_failure(case, seen)
        assert len(engine.received) == (1 if expect.get("reaches_engine", True) else 0)


@pytest.mark.parametrize("case", _marked(lambda case: "peer" in case))
def test_case_with_a_healthy_peer(case, pair):
    (bad, good), reply = pair.engines, cases.reply_of(case["peer"])
    bad.play(cases.reply_of(case["upstream"]))
    good.play(reply)
    assert [pair.ask(case["request"], case["path"]).body for _ in range(6)] == [reply.body] * 6
    assert bad.received
    assert len(good.received) == 6
