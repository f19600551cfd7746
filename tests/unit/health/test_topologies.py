"""Ranks, prefill and decode, and routers, from the Pods to the policy. The operator's loops run in virtual time."""

import contextlib

import pytest

from rigs import engine
from rigs.replicas import garbage, healthy, null_content
from rigs.topologies import Fleet, Ranks, Worker, frozen, routed

TWO_RANKS = "vllm serve m --data-parallel-size 2"
PORT_PER_RANK = f"{TWO_RANKS} --data-parallel-size-local 2 --data-parallel-multi-port-external-lb"
OUT = ("Quarantined", "CanaryFailed")
BYSTANDER = ("Quarantined", "GroupQuarantined")
ONE_CANARY = {"canaries": [{"name": "answer"}]}


@pytest.fixture
def fleet():
    with contextlib.closing(Fleet(allow_restart=True, allow_readiness_gate=True)) as world:
        yield world


def disaggregated(fleet, *names, is_sglang=False, gated=False):
    """A name that starts with p or q is a prefill worker's."""
    workers = {}
    for name in names:
        role = "prefill" if name[0] in "pq" else "decode"
        labels = {} if is_sglang else {"llm-d.ai/role": role}
        command = f"python -m sglang.launch_server --disaggregation-mode {role}" if is_sglang else ""
        workers[name] = fleet.add(name, Worker(fleet.behaviours, is_sglang), command, labels, gated)
    return workers


def addresses(fleet, *names):
    return tuple(fleet.addresses[name] for name in names)


@pytest.mark.parametrize(
    ("command", "has_metrics"),
    [
        pytest.param(TWO_RANKS, False, id="from-vllms-flags"),
        pytest.param("python -m sglang.launch_server --dp-size 2", False, id="from-sglangs-flags"),
        pytest.param("start.sh", True, id="from-metrics"),
        pytest.param("vllm serve m -dp 4", True, id="metrics-beat-flags"),
    ],
)
def test_a_bad_rank_behind_one_port_is_routed_round_until_it_recovers(fleet, command, has_metrics):
    ranks = fleet.add("a1", Ranks(has_metrics=has_metrics), command)
    fleet.start(**ONE_CANARY)
    assert (fleet.bad, len(fleet.status["replicas"])) == ({}, 2)
    assert ("may hang unseen" in fleet.healthy["message"]) is not has_metrics

    ranks.behaviours[1] = null_content
    assert fleet.report_fault("a1").wait(5).bad == {"a1/rank-1": OUT}
    assert fleet.policy.replicas == addresses(fleet, "a1")
    assert fleet.policy.workers.ranks == {"10.0.0.1:8000": (True, False)}

    ranks.behaviours[1] = healthy
    assert (fleet.wait(200).bad, fleet.policy.workers.ranks) == ({}, {"10.0.0.1:8000": (True, True)})


def test_another_operator_routes_round_a_rank_that_only_metrics_showed(fleet):
    ranks = fleet.add("a1", Ranks())
    fleet.start(**ONE_CANARY)
    ranks.behaviours[0] = null_content
    stored = fleet.report_fault("a1").wait(5).objects.values()
    with contextlib.closing(Fleet()) as follower:
        follower.run({"apply": [one for one in stored if one["metadata"]["name"] in ("a1", "llama")], "outage": True})
        assert follower.policy.workers.ranks == {"10.0.0.1:8000": (False, True)}


def test_each_ranks_port_gets_traffic_and_a_bad_one_loses_only_its_own(fleet):
    fleet.add("a1", [healthy, healthy], PORT_PER_RANK)
    assert fleet.start(**ONE_CANARY).policy.replicas == ("10.0.0.1:8000", "10.0.0.1:8001")
    fleet.behaviours["10.0.0.1:8001"] = null_content
    assert (fleet.wait(65).bad, fleet.policy.replicas) == ({"a1/rank-1": OUT}, ("10.0.0.1:8000",))


@pytest.mark.parametrize(
    ("rank_1", "blamed"),
    [
        pytest.param(healthy, {"a1/rank-0": ("Quarantined", "WorseThanPeers"), "a1/rank-1": BYSTANDER}, id="no-rank"),
        pytest.param(null_content, {"a1/rank-1": OUT}, id="one-rank"),
    ],
)
def test_live_faults_take_out_the_whole_port_unless_canaries_find_the_rank(fleet, rank_1, blamed):
    ranks, _ = [fleet.add(name, Ranks(), TWO_RANKS) for name in ("a1", "a2")]
    fleet.start(**ONE_CANARY)
    ranks.behaviours[1] = rank_1
    assert fleet.compare_callers("a1", rounds=6).bad == blamed


def test_a_sound_rank_does_not_vouch_for_a_frozen_one(fleet):
    ranks = fleet.add("a1", Ranks(), TWO_RANKS)
    fleet.start(**ONE_CANARY)
    ranks.behaviours[1] = frozen
    assert fleet.serve_callers("a1", 30).policy.workers.ranks == {"10.0.0.1:8000": (True, False)}
    assert not fleet.policy.workers.hung_ranks
    assert fleet.serve_callers("a1", 75).bad == {"a1/rank-1": ("Quarantined", "Unresponsive")}
    assert (fleet.policy.workers.hung_ranks, fleet.policy.health.hung) == ({"10.0.0.1:8000": (1,)}, ())


def test_without_metrics_a_rank_that_may_only_be_busy_is_not_convicted(fleet):
    ranks = fleet.add("a1", Ranks(has_metrics=False), TWO_RANKS)
    fleet.start(**ONE_CANARY)
    ranks.behaviours[1] = frozen
    assert (fleet.serve_callers("a1", 200).bad, fleet.warnings) == ({}, [])


def test_a_lone_group_whose_ranks_hang_together_is_restarted_once(fleet):
    ranks = fleet.add("a1", Ranks(), TWO_RANKS)
    fleet.start(action="Restart", **ONE_CANARY)
    ranks.behaviours[:] = frozen, frozen
    assert (fleet.wait(220).evicted, len(fleet.status["health"]["restarts"])) == (["a1"], 1)


@pytest.mark.parametrize(("names", "left"), [(("a1", "a2"), ["a2"]), (("a1",), ["a1"])], ids=["spared", "the-last"])
def test_restart_drains_the_whole_group_and_never_ends_the_last_sound_ranks(fleet, names, left):
    ranks, *_ = [fleet.add(name, Ranks(), TWO_RANKS) for name in names]
    fleet.start(action="Restart", **ONE_CANARY)
    ranks.behaviours[1] = null_content
    fleet.report_fault("a1").wait(5)
    assert fleet.bad == {"a1/rank-1": OUT} | ({"a1/rank-0": BYSTANDER} if len(names) > 1 else {})
    assert fleet.policy.replicas == addresses(fleet, *left)
    assert fleet.wait(40).evicted == [name for name in names if name not in left]


def test_a_gate_waits_for_every_rank_and_closes_for_one(fleet):
    old = [fleet.add(name, Ranks(), TWO_RANKS, gated=True) for name in ("a1", "a2")]
    fleet.start(**ONE_CANARY)
    fleet.add("b1", Ranks(), TWO_RANKS, gated=True).behaviours[1] = null_content
    assert fleet.wait(15).gates() == {"a1": "True, Admitted", "a2": "True, Admitted", "b1": "False, Held"}
    for ranks in old:
        ranks.behaviours[0] = null_content
        fleet.wait(65)
    assert fleet.gates() == {"a1": "False, Quarantined", "a2": "True, Admitted", "b1": "False, Held"}


def test_callers_go_to_decode_workers_and_canaries_cover_each_worker_but_not_each_pair(fleet):
    workers = disaggregated(fleet, "p1", "p2", "p3", "p4", "d1", "d2", "d3", "d4")
    fleet.start(**ONE_CANARY).wait(130)
    assert fleet.policy.replicas == addresses(fleet, "d1", "d2", "d3", "d4")
    assert fleet.policy.workers.prefillers == addresses(fleet, "p1", "p2", "p3", "p4")
    pairs = {(prefill, name) for name, worker in workers.items() for prefill in worker.pairs}
    assert {one for pair in pairs for one in pair} == {*fleet.policy.workers.prefillers, "d1", "d2", "d3", "d4"}
    assert len(pairs) <= len(workers)
    assert (fleet.bad, fleet.healthy["status"]) == ({}, "True")
    assert "Prefill workers get work if an endpoint picker names them" in fleet.healthy["message"]


@pytest.mark.parametrize("is_sglang", [False, True], ids=["llm-d", "sglang"])
@pytest.mark.parametrize("fault", ["paired", "alone"])
@pytest.mark.parametrize(
    ("names", "culprit"),
    [("p1 p2 d1", "p1"), ("p1 d1 d2", "d2"), ("p1 p2 d1 d2", "p2"), ("p1 p2 d1 d2", "d1")],
)
def test_the_worker_that_the_failing_pairs_share_is_blamed(fleet, names, culprit, fault, is_sglang):
    workers = disaggregated(fleet, *names.split(), is_sglang=is_sglang)
    fleet.start(**ONE_CANARY)
    setattr(workers[culprit], fault, null_content)
    assert fleet.wait(65).bad == {culprit: OUT}
    sound = addresses(fleet, *(name for name in names.split() if name != culprit))
    assert fleet.policy.workers.prefillers + fleet.policy.replicas == sound


def test_sglangs_two_workers_get_the_same_request_and_a_bad_revision_is_held(fleet):
    workers = disaggregated(fleet, "p1", "d1", is_sglang=True, gated=True)
    fleet.start(**ONE_CANARY)
    assert workers["p1"].rooms == workers["d1"].rooms != set()
    disaggregated(fleet, "e1", is_sglang=True, gated=True)["e1"].alone = garbage
    assert fleet.wait(15).gates() == {"p1": "True, Admitted", "d1": "True, Admitted", "e1": "False, Held"}


def test_a_live_fault_casts_suspicion_on_its_prefill_worker_and_the_evidence_names_the_pair(fleet):
    workers = disaggregated(fleet, "p1", "p2", "d1")
    fleet.start(**ONE_CANARY)
    workers["p2"].paired = null_content
    assert fleet.report_fault("d1", prefill=fleet.addresses["p2"]).wait(5).bad == {"p2": OUT}
    assert fleet.status["history"][0]["message"].endswith("It was paired with d1.")


EVENLY = {(prefill, decode): 30 for prefill in ("p1", "p2") for decode in ("d1", "d2")}
MOSTLY_FIXED = {("p1", "d1"): 90, ("p1", "d2"): 10, ("p2", "d1"): 10, ("p2", "d2"): 90}


@pytest.mark.parametrize(
    ("pairs", "culprit", "is_found"),
    [
        pytest.param(EVENLY, "p1", True, id="a-prefill-worker"),
        pytest.param(EVENLY, "d1", True, id="a-decode-worker"),
        pytest.param({("p1", "d1"): 30, ("p2", "d1"): 30}, "p1", True, id="before-one-decode-worker"),
        pytest.param(MOSTLY_FIXED, "p1", True, id="not-its-usual-decode-worker"),
        pytest.param(MOSTLY_FIXED, "d1", True, id="not-its-usual-prefill-worker"),
        pytest.param({("p1", "d1"): 50, ("p2", "d2"): 50}, "p1", False, id="neither-of-two-that-are-never-apart"),
    ],
)
def test_live_faults_convict_the_worker_that_is_worse_than_its_peers_and_not_its_partner(
    fleet, pairs, culprit, is_found
):
    disaggregated(fleet, *sorted({name for pair in pairs for name in pair}))
    fleet.start(**ONE_CANARY)
    for _ in range(20):
        if fleet.compare_pairs(pairs, [culprit], rounds=1).bad:
            break
    assert fleet.bad == ({culprit: ("Quarantined", "WorseThanPeers")} if is_found else {})


@pytest.mark.parametrize(
    ("new", "bad", "worse"),
    [
        pytest.param(("q1", "q2"), ("q1", "q2"), True, id="a-bad-prefill-revision"),
        pytest.param(("q1", "q2"), ("d1",), False, id="a-bad-decode-worker"),
        pytest.param(("e1", "e2"), ("e1", "e2"), True, id="a-bad-decode-revision"),
        pytest.param(("e1", "e2"), ("p1",), False, id="a-bad-prefill-worker"),
    ],
)
def test_a_revision_answers_for_its_live_faults_and_not_for_one_bad_partner(fleet, new, bad, worse):
    disaggregated(fleet, "p1", "p2", "d1", "d2")
    fleet.start(**ONE_CANARY).compare_pairs(EVENLY, (), rounds=10)
    successors = dict(zip(("p1", "p2") if "q1" in new else ("d1", "d2"), new, strict=True))
    disaggregated(fleet, *new)
    fleet.remove(*successors).wait(10)
    pairs = {tuple(successors.get(name, name) for name in pair): count for pair, count in EVENLY.items()}
    reasons = {reason for reason, _ in fleet.compare_pairs(pairs, bad, rounds=4).warnings}
    assert reasons == ({"WorseThanLastRevision"} if worse else {"WorseThanPeers", "Quarantined"})


def test_the_only_decode_worker_stays_and_its_fault_is_not_laid_on_the_prefill_workers(fleet):
    workers = disaggregated(fleet, "p1", "p2", "d1", gated=True)
    fleet.start(**ONE_CANARY)
    workers["d1"].alone = null_content
    assert fleet.wait(130).bad == {"d1": ("Failing", "AllReplicasFail")}
    assert set(fleet.gates().values()) == {"True, Admitted"}


def test_the_only_prefill_worker_going_bad_is_reported_and_refuses_no_caller(fleet):
    workers = disaggregated(fleet, "p1", "d1", "d2")
    fleet.start(whenAllFail="Reject", **ONE_CANARY)
    workers["p1"].paired = null_content
    assert fleet.wait(65).bad == {"p1": ("Failing", "AllReplicasFail")}
    assert (fleet.healthy["reason"], fleet.policy.health.refuses_all) == ("AllReplicasFail", False)


@pytest.mark.thorough
def test_a_frozen_prefill_worker_silences_no_decode_worker(fleet):
    workers = disaggregated(fleet, "p1", "p2", "d1", "d2")
    fleet.start(**ONE_CANARY)
    culprit = next(name for name in ("p1", "p2") if fleet.addresses[name] == workers["d1"].pairs[0])
    workers[culprit].alone = frozen
    for _ in range(20):
        assert fleet.wait(10).policy.replicas == addresses(fleet, "d1", "d2")
    assert fleet.bad == {culprit: ("Quarantined", "Unresponsive")}
    assert fleet.policy.workers.hung_prefillers == addresses(fleet, culprit)


def test_a_prefill_worker_owes_nothing_that_only_decode_workers_pass(fleet):
    def has_no_tool_parser(request):
        return engine.json_reply({}, 400) if request.json.get("tools") else healthy(request)

    fleet.add("d1", healthy, labels={"llm-d.ai/role": "decode"}, gated=True)
    fleet.add("p1", has_no_tool_parser, labels={"llm-d.ai/role": "prefill"}, gated=True)
    fleet.behaviours["10.0.0.1:8000"] = lambda request: (
        has_no_tool_parser if "x-prefiller-host-port" in request.headers else healthy
    )(request)
    fleet.start()
    fleet.add("q1", has_no_tool_parser, labels={"llm-d.ai/role": "prefill"}, gated=True)
    fleet.add("e1", frozen, labels={"llm-d.ai/role": "encode"}, gated=True)
    assert set(fleet.wait(10).gates().values()) == {"True, Admitted"}
    assert (fleet.policy.replicas, fleet.policy.workers.encoders) == (addresses(fleet, "d1"), addresses(fleet, "e1"))
    assert "Encode workers get no callers and no canaries" in fleet.healthy["message"]


def test_status_says_when_a_sidecar_lets_no_canary_cross(fleet):
    def forbids_prefill(request):
        return engine.json_reply({}, 403) if "x-prefiller-host-port" in request.headers else healthy(request)

    fleet.add("d1", forbids_prefill, labels={"llm-d.ai/role": "decode"})
    fleet.add("p1", healthy, labels={"llm-d.ai/role": "prefill"})
    assert fleet.start(**ONE_CANARY).bad == {}
    assert "No canary has crossed the transfer of the cache with p1 (status 403)." in fleet.healthy["message"]


def test_a_backend_of_prefill_workers_alone_still_gets_its_requests(fleet):
    disaggregated(fleet, "p1", "p2")
    assert fleet.start(**ONE_CANARY).policy.replicas == addresses(fleet, "p1", "p2")


def dynamo(behaviour):
    def script(request):
        reply = behaviour(request)
        if "worker_id" in request.json.get("nvext", {}).get("extra_fields", ()):
            reply.pieces.insert(0, engine.event({"choices": [], "nvext": {"worker_id": {"decode_worker_id": 7587}}}))
        return reply

    return script


@pytest.mark.parametrize(
    ("pod", "bad", "worker"),
    [
        ({"command": "python -m sglang_router.launch_router"}, routed(null_content, "http://w:1"), "http://w:1"),
        ({"command": "start.sh"}, routed(null_content, "http://w:1@3"), "http://w:1@3"),
        ({"command": "smg launch"}, routed(null_content, "http://user:secret@w:1"), None),
        ({"command": "python3 -m dynamo.frontend"}, dynamo(null_content), "7587"),
        ({"labels": {"ray.io/serve": "true"}}, null_content, None),
    ],
    ids=["sglang", "known-by-its-answers", "a-name-that-is-not-shown", "dynamo", "ray"],
)
def test_a_router_is_not_restarted_for_what_it_relays_and_its_worker_is_named(fleet, pod, bad, worker):
    for name in ("a1", "a2"):
        fleet.add(name, healthy, **pod)
    fleet.start(action="Restart", **ONE_CANARY)
    fleet.behaviours[fleet.addresses["a2"]] = bad
    assert (fleet.wait(130).bad, fleet.evicted) == ({"a2": OUT}, [])
    evidence = fleet.status["history"][0]["message"]
    assert evidence.endswith(f"It relayed bad answers from the worker {worker}." if worker else "a peer passed.")
    assert "is a router, so it is never restarted" in fleet.healthy["message"]


@pytest.mark.thorough
def test_a_lone_router_names_the_worker_of_a_live_fault_for_a_while(fleet):
    fleet.add("a1", healthy)
    fleet.start(**ONE_CANARY).report_fault("a1", worker="http://10.9.0.4:8000").wait(2)
    assert "a1 has lately relayed bad answers from the worker http://10.9.0.4:8000." in fleet.healthy["message"]
    assert "lately" not in fleet.wait(600).healthy["message"]
