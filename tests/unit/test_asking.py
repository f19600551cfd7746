"""Discovery's questions about APIs and about trouble, and the replicas that it leaves out, against real sockets."""

import asyncio
import socket

import pytest

from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_operator.controller.asking import ask_replicas
from inferenceguard_operator.discovery import Discovered, discover_model
from inferenceguard_operator.discovery.apis import PATHS, served_apis
from inferenceguard_operator.discovery.trouble import trouble_of
from inferenceguard_operator.model.guarded import Guarded
from inferenceguard_operator.model.learned import Learned, recall, service_of
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.workloads.groups import Replica
from inferenceguard_operator.workloads.pods import read_pod
from rigs import manifests
from rigs.engine import Engine, Reply, json_reply

CHAT = "/v1/chat/completions"


def served(engine):
    return asyncio.run(served_apis(EngineClient(engine.address)))


def test_a_server_that_says_405_is_sent_no_post():
    with Engine() as engine:
        engine.pages[CHAT] = json_reply({}, 405)
        assert (served(engine), engine.probes) == ({path: path == CHAT for path in PATHS}, [])


def test_another_is_sent_empty_objects_and_a_busy_route_is_not_known():
    statuses = {CHAT: 400, "/v1/responses": 503}
    with Engine(lambda request: json_reply({}, statuses.get(request.path, 404))) as engine:
        assert served(engine) == {path: path == CHAT for path in PATHS if path != "/v1/responses"}
        assert {request.body for request in engine.probes} == {b"{}"}


def test_the_questions_stop_when_one_is_dropped():
    def die(_):
        for connection in list(engine.connections):
            connection.shutdown(socket.SHUT_RDWR)
        return Reply([])

    with Engine(die) as engine:
        assert (served(engine), len(engine.probes)) == ({}, 1)


@pytest.mark.parametrize(("status", "said"), [(404, "lists no model"), (400, "lists no model"), (503, ""), (401, "")])
def test_a_server_that_is_loading_or_wants_a_key_is_no_trouble(status, said):
    with Engine() as engine:
        engine.pages["/v1/models"] = json_reply({}, status)
        trouble = asyncio.run(trouble_of(EngineClient(engine.address, timeout_seconds=1)))
    assert said in trouble.message if said else trouble is None


def test_a_closed_port_may_be_an_engine_that_starts():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert asyncio.run(trouble_of(EngineClient(f"127.0.0.1:{closed.getsockname()[1]}"))).may_be_starting


def test_the_model_tells_its_adapters_from_its_other_names():
    with Engine(models=[{"id": "llama"}, {"id": "alias"}, {"id": "sql", "parent": "llama"}]) as engine:
        assert asyncio.run(discover_model([engine.address], Access())).model.adapters == ("sql",)


def test_a_waiting_replica_changes_nothing_until_it_is_admitted():
    cards = [{"id": "llama", "max_model_len": 32768}], [{"id": "new", "max_model_len": 512, "root": "org/new"}]
    with Engine(models=cards[0]) as old, Engine(models=cards[1]) as new:
        alone = asyncio.run(discover_model([old.address], Access()))
        for replicas in ([old.address, new.address], [new.address]):
            found = asyncio.run(discover_model(replicas, Access(), alone, waiting=[new.address]))
            assert (found.model, found.notes, found.holders) == (alone.model, (), {})
            assert found.without(()).model.context_length == 512


@pytest.mark.parametrize("is_gated", [True, False])
def test_one_replica_of_a_gated_revision_is_asked_for_its_apis_once_by_all_operators(is_gated):
    guard = Guard.model_validate(manifests.guard("team", "llama"))
    with Engine() as first, Engine() as second:
        pods = {
            one.address: read_pod(manifests.pod("team", "a") | {"metadata": _named(one)}) for one in (first, second)
        }
        replicas = tuple(Replica(address, pod, True, is_gated=is_gated) for address, pod in pods.items())
        guarded = Guarded(None, replicas=replicas)
        found = asyncio.run(ask_replicas(guarded, None))
        status = {"discovered": Learned(service_of(guard), found.model, apis=found.apis).to_status()}
        asyncio.run(ask_replicas(guarded, Discovered(apis=recall(guard, status, None).apis)))
    assert sorted(len(one.canaries) for one in (first, second)) == [0, len(PATHS) * is_gated]


def _named(engine):
    return {"name": engine.address, "uid": engine.address}
