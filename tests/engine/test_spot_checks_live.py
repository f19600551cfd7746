"""Spot checks and the canary for the cache, on real engines."""

import asyncio
import itertools

import pytest

from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import Engine, ModelPolicy
from inferenceguard_operator.health.cache_canary import CachedPrompts
from inferenceguard_operator.health.canaries import CACHE, canaries_for
from inferenceguard_operator.health.probe import SpeechHistory, probe
from inferenceguard_operator.health.results import BAD_CACHE, LEAKED, PASSED
from inferenceguard_operator.spec.health import Health
from rigs import engine
from rigs.client import ask, question
from rigs.gateway import gateway
from rigs.llama import SERVED_NAME
from rigs.processes import wait_until
from rigs.real import vllm

CHECKS = "inferenceguard_spot_checks_total"
PATIENCE_SECONDS = 900
TOPICS = ("volcanoes", "bread", "chess", "whales", "jazz", "glaciers", "bicycles")


def checking_gateway(*upstreams, kind):
    """The canary is short, since it runs on a CPU."""
    canary = {"name": "hello", "request": {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}}
    spot_checks = {"share": "100%", "maxPromptTokens": 64}
    health = {"interval": "20s", "canaries": [canary], "agreement": "Off", "spotChecks": spot_checks}
    model = {"names": [SERVED_NAME], "contextLength": 1024, "engine": kind}
    return gateway(*upstreams, spec={"model": model, "health": health})


def about(topic, **fields):
    return question(f"Tell me about {topic}.", model=SERVED_NAME, max_tokens=12, temperature=0) | fields


def result_of(running, request, *path):
    """Sends the request until it has been scored."""

    def counts():
        return {name: running.metric(CHECKS, result=name) for name in ("likely", "unlikely", "failed")}

    def try_once():
        total = running.metric(CHECKS)
        assert running.ask(request, *path, timeout=PATIENCE_SECONDS).status == 200
        wait_until(lambda: running.metric(CHECKS) > total, "the check to end", timeout=PATIENCE_SECONDS)
        return counts() != before

    before = counts()
    wait_until(try_once, "a check that is not skipped", timeout=PATIENCE_SECONDS)
    return next(name for name, count in counts().items() if count > before[name])


class Mixer(engine.Engine):
    """Stands before a real engine. While it has `another` request, each caller gets the answer to that one."""

    def __init__(self, url):
        super().__init__(self._serve, models=[{"id": SERVED_NAME}])
        self.canary_script = self.probe_script = lambda request: self._pass_on(request.path, request.body)
        self.upstream, self.another = url, None

    def _serve(self, request):
        return self._pass_on(request.path, self.another or request.body)

    def _pass_on(self, path, body):
        seen = ask(self.upstream, body, path, timeout=PATIENCE_SECONDS)
        return engine.Reply([seen.body], seen.headers["content-type"], seen.status)


@pytest.mark.sglang
def test_a_lone_sglang_scores_its_own_answers_and_finds_one_to_another_prompt(replicas):
    with Mixer(*replicas("sglang")) as mixer, checking_gateway(mixer, kind="SGLang") as running:
        assert result_of(running, about("bread")) == "likely"
        assert result_of(running, about("jazz", stream=True, temperature=0.7, top_p=0.9)) == "likely"
        text = {"model": SERVED_NAME, "prompt": "The moon is", "max_tokens": 12, "temperature": 0}
        assert result_of(running, text, "/v1/completions") == "likely"
        mixer.another = about("volcanoes")
        assert result_of(running, about("whales")) == "unlikely"


@pytest.mark.vllm
def test_vllm_scores_each_api_and_a_replica_that_swaps_prompts_is_named(replicas):
    sound, bad = replicas("vllm")
    with checking_gateway(sound, bad, kind="vLLM") as running:
        plain = {"model": SERVED_NAME, "temperature": 0}
        for path, request in {
            "/v1/chat/completions": about("bread", stream=True),
            "/v1/completions": plain | {"prompt": "The moon is", "max_tokens": 12},
            "/v1/responses": plain | {"input": "Tell me about jazz.", "max_output_tokens": 16},
            "/v1/messages": about("chess"),
        }.items():
            assert result_of(running, request, path) == "likely", path

        vllm.alter(bad, "swap_prompts", 1)
        try:
            for topic in itertools.islice(itertools.cycle(TOPICS), 200):
                result_of(running, about(topic))
                if named := [line for line in running.log_lines() if line.get("reason") == "WorseThanPeers"]:
                    break
        finally:
            vllm.mend(bad)
        assert [f"http://{line['group']}" for line in named] == [bad]


@pytest.mark.vllm
def test_the_cache_canary_finds_blocks_that_were_overwritten_in_vllms_cache(replicas):
    url, prompts = replicas("vllm")[0], CachedPrompts()
    model = ModelPolicy(names=(SERVED_NAME,), context_length=vllm.WINDOW, engine=Engine.VLLM)
    canary = next(one for one in canaries_for(Health(), model) if one.name == CACHE)

    async def ask_one(one):
        address = url.removeprefix("http://")
        return await probe([address], one, Access(), SpeechHistory(), PATIENCE_SECONDS, PATIENCE_SECONDS)

    def check():
        return asyncio.run(prompts.check(canary, ask_one))

    wait_until(lambda: check() == PASSED, "the small model to recall a code", timeout=PATIENCE_SECONDS)
    vllm.shift_cache(url)
    try:
        assert check() in (BAD_CACHE, LEAKED)
    finally:
        vllm.mend(url)
    assert not check().failed
