import threading
from contextlib import ExitStack

import pytest

from inferenceguard_filters.contract.policy.access import Access
from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.engine_client import MAX_ANSWER_BYTES
from inferenceguard_operator import discovery
from inferenceguard_operator.discovery import Discovered, discover_model
from rigs.engine import Engine, Reply, json_reply

TEMPLATE = "{{ messages }}"


def cards(*listed):
    return {"/v1/models": {"data": list(listed)}}


def vllm(limit=4096, version="0.35.0", root="org/m", adapters=()):
    base = {"id": "m", "owned_by": "vllm", "root": root, "max_model_len": limit}
    more = ({"id": name, "owned_by": "vllm", "root": "/adapter", "parent": "m"} for name in adapters)
    return cards(base, *more) | {"/version": {"version": version}}


def sglang(path="/server_info", **info):
    base = {"id": "gpt2", "owned_by": "sglang", "root": "gpt2", "max_model_len": 32768}
    return cards(base) | {path: {"tokenizer_path": "org/t", "version": "1.0.1"} | info}


def ollama(*names, loaded=()):
    listed = cards(*({"id": name, "owned_by": "library"} for name in names))
    return listed | {"/api/version": {"version": "0.33.0"}, "/api/ps": {"models": list(loaded)}}


def pod(command="", image="custom", **env):
    variables = [{"name": name, "value": value} for name, value in env.items()]
    return {"containers": [{"image": image, "command": command.split(), "env": variables}]}


class Pages(dict):
    """Records the paths that are asked for."""

    def __init__(self, pages):
        super().__init__({path: json_reply(page) if isinstance(page, dict) else page for path, page in pages.items()})
        self.asked = []

    def get(self, path, default):
        self.asked.append(path)
        return super().get(path, default)


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(pages):
            engine = stack.enter_context(Engine())
            engine.pages = Pages(pages)
            return engine

        yield start


@pytest.fixture
def ask():
    def ask(*engines, previous=None, key=None, pod=None):
        addresses = [engine.address for engine in engines]
        return discover_model(addresses, Access(key), previous, dict.fromkeys(addresses, pod) if pod else None)

    return ask


VLLM = {"engine": "vLLM", "engine_version": "0.35.0", "names": ("m",), "context_length": 4096, "tokenizer": "org/m"}
SGLANG = {"engine": "SGLang", "engine_version": "1.0.1", "names": ("gpt2",), "tokenizer": "org/t"}
OLLAMA = {"engine": "Ollama", "engine_version": "0.33.0"}
EAGLE = {"speculative_algorithm": "EAGLE3", "speculative_eagle_topk": 2, "speculative_num_steps": 3}
TGI_INFO = {"model_id": "o/m", "model_sha": "ab1", "max_total_tokens": 90, "max_input_tokens": 80, "version": "3.3.7"}
ENGINES = {
    "vllm-with-an-adapter": (vllm(adapters=["sql"]), None, VLLM | {"names": ("m", "sql"), "adapters": ("sql",)}),
    "vllm-tokenizer-info": (
        vllm() | {"/tokenizer_info": {"chat_template": TEMPLATE, "name_or_path": "org/t"}},
        None,
        VLLM | {"chat_template": TEMPLATE, "tokenizer": "org/t"},
    ),
    "a-folder-in-the-hub-cache": (
        vllm(root=f"/cache/hub/models--org--m/snapshots/{'a' * 40}"),
        None,
        VLLM | {"tokenizer": f"org/m@{'a' * 40}"},
    ),
    "the-engines-limit-and-the-pods-tokenizer": (
        vllm(),
        pod("vllm serve org/m --max-model-len 9 --tokenizer org/t --tokenizer-revision v2"),
        VLLM | {"tokenizer": "org/t@v2"},
    ),
    "sglang-with-a-small-cache": (
        sglang(max_req_len=9000, max_req_input_len=8988, **EAGLE) | {"/model_info": {"model_type": "qwen3"}},
        None,
        SGLANG
        | {"context_length": 9000, "max_prompt_tokens": 8988, "reserved_tokens": 6, "model_type": "qwen3"}
        | {"speculates": True},
    ),
    "sglang-that-truncates": (
        sglang(allow_auto_truncate=True),
        None,
        SGLANG | {"context_length": 32768, "truncates": True},
    ),
    "sglang-that-truncates-by-its-pod": (
        sglang(),
        pod("sglang serve --allow-auto-truncate"),
        SGLANG | {"context_length": 32768, "truncates": True},
    ),
    "djl-with-an-encoder": ({}, pod(image="djl-serving", OPTION_ENGINE="Rust"), {"engine": "DJL", "truncates": True}),
    "a-server-that-wants-trailing-slashes": (
        {
            "/v1/models": Reply([], status=307, headers={"location": "/v1/models/"}),
            "/v1/models/": {"data": [{"id": "m"}]},
        },
        None,
        {"engine": "Generic", "names": ("m",)},
    ),
    "old-sglang": (
        sglang("/get_server_info", version="0.5.9", max_req_input_len=8994),
        None,
        SGLANG | {"engine_version": "0.5.9", "context_length": 32768, "max_prompt_tokens": 8993},
    ),
    "sglangs-served-name-is-no-tokenizer": (
        sglang() | {"/server_info": json_reply({}, 403)},
        None,
        {"engine": "SGLang", "names": ("gpt2",), "context_length": 32768},
    ),
    "tgi": (
        {"/info": TGI_INFO},
        None,
        {"engine": "TGI", "engine_version": "3.3.7", "names": ("o/m",), "tokenizer": "o/m@ab1"}
        | {"context_length": 90, "max_prompt_tokens": 80},
    ),
    "tensorrt-llm": (
        cards({"id": "m", "owned_by": "tensorrt_llm"}) | {"/version": {"version": "0.35.0"}},
        pod("trtllm-serve org/m --max_seq_len 4096"),
        VLLM | {"engine": "TensorRT-LLM", "speculates": True},
    ),
    "ollama": (
        ollama("m:latest", loaded=[{"name": "m:latest", "context_length": 8192}]),
        None,
        OLLAMA | {"names": ("m:latest", "m"), "context_length": 8192},
    ),
    "ollama-with-two-models": (
        ollama("a:1b", "b:1b", loaded=[{"name": "a:1b", "context_length": 8192}]),
        pod(image="ollama/ollama", OLLAMA_CONTEXT_LENGTH="4096"),
        OLLAMA | {"names": ("a:1b", "b:1b")},
    ),
    "djl": ({"/models": {"models": [{"modelName": "m"}]}}, None, {"engine": "DJL"}),
    "djl-by-its-pod": (
        {},
        pod(OPTION_MODEL_ID="org/m", OPTION_N_POSITIONS="128"),
        {"engine": "DJL", "context_length": 128, "tokenizer": "org/m"},
    ),
    "nemo-by-its-pod": (
        cards({"id": "nemo-model"}),
        pod("python deploy_ray_inframework.py --megatron_checkpoint /c"),
        {"engine": "NeMo", "names": ("nemo-model",), "context_length": 4096},
    ),
    "unknown": ({"/v1/models": Reply([b"<html>"])}, None, {"engine": "Generic"}),
    "a-router-with-two-models": (
        cards({"id": "a", "root": "o/a", "max_model_len": 1}, {"id": "b", "root": "o/b", "max_model_len": 2}),
        None,
        {"engine": "Generic", "names": ("a", "b")},
    ),
    "implausible-words": (
        cards(
            *({"id": name, "owned_by": "vllm", "root": "/a/../b", "max_model_len": 2**40} for name in ("m", "a\nb")),
            *({"id": name, "parent": "m"} for name in (7, "x" * 257, "\ud800")),
        )
        | {"/version": {"version": "1\n2"}, "/tokenizer_info": {"chat_template": TEMPLATE * 10000}},
        None,
        {"engine": "vLLM", "names": ("m",)},
    ),
}


@pytest.mark.parametrize(("pages", "spec", "expected"), ENGINES.values(), ids=ENGINES)
async def test_what_each_engine_tells(serve, ask, pages, spec, expected):
    engine = serve(pages)
    first = await ask(engine, pod=spec)
    assert first.model.model_dump(exclude_defaults=True) == expected
    assert await ask(engine, pod=spec, previous=first) == first
    assert {post.path for post in engine.probes + engine.received} <= {"/api/show"}


@pytest.mark.parametrize(("parameters", "limit"), [("top_k 4\nnum_ctx     512", 512), ("", 2048)])
async def test_an_unloaded_ollama_model_is_looked_up(serve, ask, parameters, limit):
    engine = serve(ollama("m:1b"))
    info = {"general.architecture": "llama", "llama.context_length": 2048}
    engine.play(json_reply({"parameters": parameters, "model_info": info}))
    found = await ask(engine, pod=pod(image="ollama/ollama", OLLAMA_CONTEXT_LENGTH="4096"))
    assert found.model.context_length == limit
    assert [(post.path, post.json) for post in engine.probes] == [("/api/show", {"model": "m:1b"})]


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [("", [None, 4096, 4096, 4096, 8192, 8192]), ("num_ctx 4096", [4096] * 4 + [8192, 4096])],
)
async def test_one_callers_num_ctx_never_lowers_ollamas_window(serve, ask, parameters, expected):
    engine, found, windows = serve({}), None, []
    engine.play(json_reply({"parameters": parameters}))
    for loaded in (None, 4096, 512, None, 8192, 4096):
        engine.pages = Pages(ollama("m:1b", loaded=[{"name": "m:1b", "context_length": loaded}] if loaded else []))
        found = await ask(engine, previous=found)
        windows.append(found.model.context_length)
    assert windows == expected


@pytest.mark.parametrize(
    ("pages", "paths"),
    [
        (cards({"id": "m"}), []),
        (ollama("a", "b"), ["/api/version"]),
        (vllm(), ["/version", "/metrics", "/tokenizer_info"]),
    ],
)
async def test_an_identified_engine_is_asked_only_its_own_routes(serve, ask, pages, paths):
    engine = serve(pages)
    first = await ask(engine)
    engine.pages = Pages(pages)
    await ask(engine, previous=first)
    assert engine.pages.asked == ["/v1/models", *paths]


async def test_adapters_come_and_go(serve, ask):
    engine, found = serve({}), None
    for adapters in ((), ("sql",), ()):
        engine.pages = Pages(vllm(adapters=adapters))
        found = await ask(engine, previous=found)
        assert found.model.names == ("m", *adapters)


@pytest.mark.parametrize("old_is_first", [True, False])
async def test_a_rollout_takes_the_smallest_limit_and_switches_tokenizer_at_its_end(serve, ask, old_is_first):
    old, new = sorted((serve({}), serve({})), key=lambda engine: engine.address, reverse=not old_is_first)
    old.pages, new.pages = Pages(vllm(8192)), Pages(vllm(4096, root="org/new"))
    during = await ask(old, new, previous=await ask(old))
    assert (during.model.context_length, during.model.tokenizer) == (4096, "org/m")
    assert during.notes == (
        "Replicas differ in context length, from 4096 to 8192 tokens. The smallest applies.",
        "Replicas differ in tokenizer, so counts may be off on some of them.",
    )
    after = await ask(new, previous=during)
    assert (after.model.tokenizer, after.notes, list(after.replicas)) == ("org/new", (), [new.address])


async def test_what_was_learned_stays_at_zero_replicas_and_while_a_new_one_loads(serve, ask):
    learned = await ask(serve(vllm()))
    idle = await ask(previous=learned)
    loading = await ask(serve({"/v1/models": json_reply({}, 503)}), previous=idle)
    assert learned.model == idle.model == loading.model == ModelPolicy(**VLLM)


@pytest.mark.parametrize("path", ["/v1/models", "/server_info"])
@pytest.mark.parametrize("failure", [json_reply({}, 503), Reply([b"{"], chunked=True, then="reset")])
async def test_a_failed_refresh_does_not_raise_the_limit(serve, ask, path, failure):
    small, large = serve(sglang(max_req_len=900)), serve(sglang(max_req_len=9000))
    learned = await ask(small, large)
    small.pages[path] = failure
    assert (await ask(small, large, previous=learned)).model.context_length == 900


async def test_half_an_answer_is_used_and_completed_later(serve, ask):
    engine = serve({"/info": json_reply({}, 503)})
    partial = await ask(engine)
    assert partial.model.engine == "Generic"
    assert "did not answer further questions" in partial.notes[0]
    engine.pages = Pages({"/info": TGI_INFO})
    found = await ask(engine, previous=partial)
    assert (found.model.engine, found.notes) == ("TGI", ())


async def test_an_engine_that_wants_a_key_stays_unnamed(serve, ask):
    def guarded(request):
        allowed = request.headers.get("authorization") == "Bearer right"
        return json_reply(vllm()["/v1/models"]) if allowed else json_reply({}, 401)

    engine = serve(vllm() | {"/v1/models": guarded})
    assert await ask(engine, key="wrong") == Discovered(unauthorized=True)
    assert (await ask(engine, key="not\na header")).model.engine is None
    from_pod = await ask(engine, pod=pod("vllm serve m --max-model-len 7"))
    assert (from_pod.model.engine, from_pod.model.context_length) == (None, 7)
    found = await ask(engine, key="right\n", previous=from_pod)
    assert (found.model, found.unauthorized) == (ModelPolicy(**VLLM), False)


async def test_a_redirect_to_another_server_is_not_followed(serve, ask):
    other = serve(vllm())
    found = await ask(serve({"/v1/models": Reply([], status=307, headers={"location": f"{other.url}/v1/models"})}))
    assert (found.model.names, other.pages.asked) == ((), [])


async def test_sizes_are_bounded(serve, ask):
    huge = cards({"id": "m", "padding": "x" * MAX_ANSWER_BYTES})
    assert (await ask(serve(huge))).model.names == ()
    full, crowded = [await ask(serve(vllm(adapters=map(str, range(count))))) for count in (255, 299)]
    assert (len(full.model.names), len(crowded.model.names), full.notes) == (256, 256, ())
    assert "lists over 256 model names" in crowded.notes[0]


async def test_hung_replicas_are_asked_a_few_at_a_time_and_given_up_on(serve, ask, monkeypatch):
    monkeypatch.setattr(discovery, "MAX_CONCURRENT_REPLICAS", 2)
    monkeypatch.setattr(discovery, "DEADLINE_SECONDS", 0.5)
    release = threading.Event()
    engines = [serve({"/v1/models": Reply([lambda: release.wait(60), b"{}"])}) for _ in range(4)]
    found = await ask(*engines)
    release.set()
    assert found == Discovered()
    assert sum(len(engine.pages.asked) for engine in engines) <= 2
