"""Real clients get the same answers through the guard as straight from the engine."""

import json

import anthropic
import ollama
import openai
import pytest
from langchain_openai import ChatOpenAI

from rigs.llama import SERVED_NAME
from rigs.processes import output_of
from rigs.real import vllm
from rigs.real.guard import EACH_ENGINE
from rigs.real.scenes import CAPITAL, request_for
from rigs.smollm import model_folder

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The SDK's, for the Completions API.

TOKENS = 10


def _stable(value):
    """Leaves out the ids and times, which differ between any two answers."""
    if isinstance(value, list):
        return [_stable(item) for item in value]
    if isinstance(value, dict):
        varies = ("id", "created", "_at", "_duration")
        return {key: _stable(item) for key, item in value.items() if not key.endswith(varies)}
    return _stable(value.model_dump(warnings=False)) if hasattr(value, "model_dump") else value


# Each of these returns the text and all else that the SDK gives at the end. Single chunks are not compared, because a
# busy engine joins some of them.


def openai_chat(url, stream):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        request = request_for("chat", CAPITAL, TOKENS)
        if not stream:
            answer = client.chat.completions.create(**request)
            return answer.choices[0].message.content, answer
        chunks = list(client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True}))
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices), chunks[-1]


def openai_completions(url, stream):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        request = request_for("completions", "Q: " + CAPITAL + "\nA:", TOKENS)
        if not stream:
            answer = client.completions.create(**request)
            return answer.choices[0].text, answer
        chunks = list(client.completions.create(**request, stream=True, stream_options={"include_usage": True}))
        return "".join(choice.text for chunk in chunks for choice in chunk.choices), chunks[-1]


def openai_responses(url, stream):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        answer = client.responses.create(**request_for("responses", CAPITAL, TOKENS), stream=stream)
        if not stream:
            return answer.output_text, answer
        events = list(answer)
        return "".join(event.delta for event in events if event.type.endswith("text.delta")), events[-1].response


def anthropic_messages(url, stream):
    request = request_for("messages", CAPITAL, TOKENS)
    request["extra_body"] = {"temperature": request.pop("temperature")}
    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client:
        if stream:
            with client.messages.stream(**request) as events:
                answer = events.get_final_message()
        else:
            answer = client.messages.create(**request)
    return answer.content[0].text, answer


def langchain(url, stream):
    model = ChatOpenAI(
        base_url=f"{url}/v1", api_key="none", model=SERVED_NAME, temperature=0, max_retries=0, stream_usage=True
    ).bind(extra_body={"max_tokens": TOKENS})
    first, *rest = model.stream(CAPITAL) if stream else [model.invoke(CAPITAL)]
    answer = sum(rest, first)
    return answer.content, answer


def ollama_chat(url, stream):
    answer = ollama.Client(url).chat(**request_for("api-chat", CAPITAL, TOKENS), stream=stream)
    parts = list(answer) if stream else [answer]
    return "".join(part.message.content for part in parts), parts[-1]


def ollama_generate(url, stream):
    answer = ollama.Client(url).generate(**request_for("api-generate", CAPITAL, TOKENS), stream=stream)
    parts = list(answer) if stream else [answer]
    return "".join(part.response for part in parts), parts[-1]


def _assert_equal_answers(client, stream, direct, guarded):
    client(direct, stream)  # After this, both of the answers below come from the prefix cache.
    before = guarded.metric("inferenceguard_requests_total")
    text, answer = client(guarded.url, stream)
    assert "Paris" in text
    assert _stable([text, answer]) == _stable(list(client(direct, stream)))
    assert guarded.metric("inferenceguard_requests_total") == before + 1


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("client", [openai_chat, openai_completions, openai_responses, anthropic_messages, langchain])
@pytest.mark.parametrize("engine", EACH_ENGINE)
def test_an_answer_is_the_same_direct_and_guarded(engine, client, stream, replicas, guard):
    url = replicas(engine)[-1]
    _assert_equal_answers(client, stream, url, guard(url))


@pytest.mark.ollama
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("client", [ollama_chat, ollama_generate])
def test_so_is_an_answer_on_ollamas_own_api(client, stream, replicas, guard):
    url = replicas("ollama")[-1]
    _assert_equal_answers(client, stream, url, guard(url))


@pytest.mark.parametrize("engine", EACH_ENGINE)
def test_the_models_are_listed_the_same(engine, replicas, guard):
    def listed(url):
        with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
            return _stable(client.models.list().data)

    url = replicas(engine)[-1]
    assert listed(guard(url).url) == listed(url) != []


@pytest.mark.ollama
@pytest.mark.parametrize("call", [["list"], ["ps"], ["show", SERVED_NAME]], ids=lambda call: call[0])
def test_the_ollama_sdk_learns_the_same_about_the_server(call, replicas, guard):
    url = replicas("ollama")[-1]
    direct, guarded = (getattr(ollama.Client(base), call[0])(*call[1:]) for base in (url, guard(url).url))
    assert _stable(guarded) == _stable(direct)


@pytest.mark.parametrize("engine", EACH_ENGINE[:2])  # Ollama has no such route.
def test_the_anthropic_sdk_gets_the_same_count(engine, replicas, guard):
    def count(url):
        with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client:
            return client.messages.count_tokens(model=SERVED_NAME, messages=[{"role": "user", "content": CAPITAL}])

    url = replicas(engine)[-1]
    assert count(guard(url).url).input_tokens == count(url).input_tokens > 0


@pytest.mark.vllm
def test_vllms_own_load_test_gets_the_same_answers(replicas, guard, tmp_path, monkeypatch):
    """Its prompts are random tokens and it sets ignore_eos, so many of its answers look broken."""
    for name, value in vllm.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)

    def bench(url):
        command = vllm.command(
            *("bench", "serve", "--base-url", url, "--model", SERVED_NAME, "--tokenizer", model_folder()),
            *("--dataset-name", "random", "--random-input-len", 32, "--random-output-len", 64, "--ignore-eos"),
            *("--num-prompts", 8, "--max-concurrency", 8, "--temperature", 0, "--seed", 1),
            *("--save-result", "--save-detailed", "--result-filename", tmp_path / "result.json"),
        )
        output_of(command)
        result = json.loads((tmp_path / "result.json").read_text())
        return {key: result[key] for key in ("completed", "errors", "output_lens", "generated_texts")}

    url = replicas("vllm")[-1]
    guarded = bench(guard(url).url)
    assert (guarded["completed"], guarded["output_lens"]) == (8, [64] * 8), guarded["errors"]
    assert guarded == bench(url)
