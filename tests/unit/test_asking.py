"""Discovery's questions about APIs and about trouble, and the replicas that it leaves out, against real sockets."""

import asyncio
import socket

import pytest

from inferenceguard_filters.engine_client import EngineClient
from inferenceguard_operator.discovery import discover_model
from inferenceguard_operator.discovery.apis import PATHS, served_apis
from inferenceguard_operator.discovery.trouble import trouble_of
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


def test_a_waiting_replica_changes_nothing_until_it_is_admitted():
    cards = [{"id": "llama", "max_model_len": 32768}], [{"id": "new", "max_model_len": 512, "root": "org/new"}]
    with Engine(models=cards[0]) as old, Engine(models=cards[1]) as new:
        alone = asyncio.run(discover_model([old.address], None))
        for replicas in ([old.address, new.address], [new.address]):
            found = asyncio.run(discover_model(replicas, None, alone, waiting=[new.address]))
            assert (found.model, found.notes, found.holders) == (alone.model, (), {})
            assert found.without(()).model.context_length == 512
