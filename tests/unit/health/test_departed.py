"""A replica that leaves the pool with requests open may finish them, and loses them in the usual time if it is hung."""

import contextlib
import errno

import pytest

from rigs.virtual_groups import Groups
from rigs.worker_pods import NOT_READY

NEVER = float("inf")
LEAVES = {
    "not-ready": lambda groups: groups.change("a", NOT_READY),
    "being-deleted": lambda groups: groups.change("a", deletionTimestamp="2026-01-01T00:00:00Z"),
    "unlisted": lambda groups: groups.unlist("a"),
}
each_way_of_leaving = pytest.mark.parametrize("leave", LEAVES.values(), ids=LEAVES)


@pytest.fixture
def make():
    with contextlib.ExitStack() as stack:
        yield lambda *names, **options: stack.enter_context(
            contextlib.closing(Groups(*names, **{"engine": "vLLM"} | options))
        )


@each_way_of_leaving
@pytest.mark.parametrize("hang", [Groups.freeze, Groups.stick], ids=["its-server", "its-engine"])
@pytest.mark.parametrize("after", [0, 17, 80])
def test_its_requests_are_given_up_90_seconds_after_its_last_work(leave, hang, after, make):
    groups = leave(hang(make().call("ab", stream=False).wait(5), "a").wait(after))
    assert 87 <= after + groups.seconds_until(lambda: groups.hung == "a") <= 93
    assert (groups.wait(30).rotation, groups.hung, groups.told) == ("b", "a", ["Unresponsive"])


def test_also_if_it_hangs_long_after_it_left(make):
    groups = make().call("ab", stream=False).change("a", NOT_READY).wait(100).freeze("a")
    assert 87 <= groups.seconds_until(lambda: groups.hung == "a") <= 93


def test_or_if_there_is_no_route_to_its_host(make):
    groups = make().call("ab", stream=False).wait(5).stick("a").change("a", NOT_READY)
    groups.engines["a"].refusal = OSError(errno.EHOSTUNREACH, "No route to host")
    assert 87 <= groups.seconds_until(lambda: groups.hung == "a") <= 93


def test_or_if_it_refuses_connections_and_a_stream_waits(make):
    groups = make().call("ab").wait(5).stick("a").change("a", NOT_READY)
    groups.engines["a"].refusal = ConnectionRefusedError()
    assert 87 <= groups.seconds_until(lambda: groups.hung == "a") <= 93


def test_the_next_operator_hears_of_it_from_the_processors(make):
    groups = make().call("ab", stream=False).wait(5).freeze("a").unlist("a").wait(20).new_operator()
    assert 67 <= groups.seconds_until(lambda: groups.hung == "a") <= 73


def test_the_last_replica_gets_twice_the_time(make):
    groups = make("a").call("a", stream=False).wait(5).freeze("a").change("a", NOT_READY)
    assert 177 <= groups.seconds_until(lambda: groups.hung == "a") <= 183


@each_way_of_leaving
def test_a_stream_that_flows_comes_to_no_harm_though_we_cannot_reach_its_server(leave, make):
    groups = leave(make().call("ab"))
    groups.engines["a"].answers_pages = False
    assert groups.seconds_until(lambda: groups.hung or groups.told, 200) == NEVER


@pytest.mark.parametrize(
    "draining",
    [
        pytest.param({"refusal": ConnectionRefusedError()}, id="has-closed-its-port"),
        pytest.param({"takes_requests": False}, id="turns-canaries-away-and-counts-only-finished-answers"),
    ],
)
def test_nor_does_a_long_unstreamed_answer_of_a_server_that(draining, make):
    groups = LEAVES["being-deleted"](make().call("ab", stream=False).stick("a"))
    vars(groups.engines["a"]).update(draining)
    assert groups.seconds_until(lambda: groups.hung or groups.told, 400) == NEVER


def test_nor_does_a_long_prefill(make):
    groups = make().stick("a").call("a", prompt_tokens=200_000).call("b").wait(10).change("a", NOT_READY)
    assert groups.seconds_until(lambda: groups.hung or groups.told, 180) == NEVER


def test_it_keeps_its_requests_once_it_wakes(make):
    groups = make().call("ab").freeze("a").change("a", NOT_READY).wait(100)
    assert groups.hung == "a"
    assert groups.freeze("a", False).seconds_until(lambda: not groups.hung) <= 1


def test_one_that_leaves_with_no_requests_is_asked_nothing(make):
    groups = make().call("b").change("a", NOT_READY).freeze("a").wait(1)
    groups.engines["a"].keys.clear()
    assert (groups.wait(120).engines["a"].keys, groups.hung, groups.told) == ([], "", [])


def test_the_api_key_follows_it_only_while_its_pod_exists(make):
    groups = make().call("ab").stick("a").unlist("a").wait(1)
    keys = groups.engines["a"].keys
    keys.clear()
    assert set(groups.wait(20).engines["a"].keys) == {"Bearer secret"}
    keys.clear()
    assert set(groups.remove("a").wait(20).engines["a"].keys) == {None}


def test_a_report_gives_nothing_up(make):
    groups = make(action="Report").call("ab").freeze("a").change("a", NOT_READY).wait(100)
    assert (groups.hung, groups.told) == ("", ["Unresponsive"])
