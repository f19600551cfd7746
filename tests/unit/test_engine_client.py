import threading

import pytest

from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.engine_client import MAX_ANSWER_BYTES, EngineClient, NoAnswer, TimedOut
from rigs.engine import Engine, Reply, json_reply


@pytest.fixture
def engine():
    with Engine() as engine:
        yield engine


async def ask(client, path, body=None):
    async with client.ask(path, body) as response:
        return response.status, await response.json()


def redirect(location):
    return Reply([], status=307, headers={"location": location})


@pytest.mark.parametrize("body", [{"a": 1}, b'{"a": 1}'])
async def test_a_redirect_to_a_trailing_slash_is_followed_with_the_body_and_the_key(engine, body):
    def nemo(request):
        echo = {"got": request.json, "key": request.headers["authorization"]}
        return json_reply(echo) if request.path == "/ask/" else redirect(f"{engine.url}/ask/")

    engine.play(nemo)
    assert await ask(EngineClient(engine.address, Access("key\n")), "/ask", body) == (
        200,
        {"got": {"a": 1}, "key": "Bearer key"},
    )


@pytest.mark.parametrize(("location", "status"), [("/page", 307), ("/page/", 404), ("/other", 307)])
async def test_a_redirect_never_leads_to_another_server(engine, location, status):
    with Engine() as other:
        other.pages[location] = json_reply({})
        engine.pages["/page"] = redirect(other.url + location)
        assert (await ask(EngineClient(engine.address), "/page"))[0] == status


async def test_a_proxy_in_the_environment_is_not_used(engine, monkeypatch):
    engine.pages["/page"] = json_reply({"a": 1})
    with Engine() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert await ask(EngineClient(engine.address), "/page") == (200, {"a": 1})


async def test_an_answer_that_is_too_long_is_dropped(engine):
    engine.pages["/page"] = json_reply({"a": "x" * MAX_ANSWER_BYTES})
    assert await ask(EngineClient(engine.address), "/page") == (200, None)


async def test_a_hang_up_and_a_timeout_are_told_apart(engine):
    release = threading.Event()
    engine.pages["/cut"] = Reply([b"{"], chunked=True, then="reset")
    engine.pages["/hung"] = Reply([b"{", lambda: release.wait(60)], chunked=True)
    with pytest.raises(NoAnswer) as raised:
        await ask(EngineClient(engine.address, timeout_seconds=60), "/cut")
    assert raised.type is NoAnswer
    with pytest.raises(TimedOut):
        await ask(EngineClient(engine.address, timeout_seconds=0.2), "/hung")
    release.set()
