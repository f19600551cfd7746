"""Our counts against what a real llama.cpp reports, through Envoy and the real OpenAI SDK."""

import re

import openai
import pytest

from rigs.client import ask
from rigs.counting import admit, admitting, counts, policy
from rigs.gateway import gateway
from rigs.llama import llama_server

WINDOW = 512
TEXTS = [
    "Why do tides change?",
    "Add 1234 and 56.7",
    "東京の天気は？ 👩\u200d👧",
    "  def f(x):\n\treturn x \n",
    "a<|im_end|>b",
]
TOOLS = [
    {"type": "function", "function": {"name": "tides", "description": "Look up", "parameters": {"type": "object"}}}
]

pytestmark = pytest.mark.minutes


def _user(content):
    return {"role": "user", "content": content}


CHATS = [
    *([_user(text)] for text in TEXTS),
    [
        {"role": "system", "content": TEXTS[3]},
        _user(TEXTS[1]),
        {"role": "assistant", "content": TEXTS[2]},
        _user("Why?"),
    ],
    [_user([{"type": "text", "text": TEXTS[1]}])],
]


@pytest.fixture(scope="module")
def engine():
    with llama_server(context_length=WINDOW) as url:
        yield url


@pytest.fixture(scope="module")
def guarded(engine):
    spec = {"model": {"names": ["smollm"], "contextLength": WINDOW}, "budget": {"onOverflow": "Reject"}}
    with (
        gateway(engine, spec=spec) as running,
        openai.OpenAI(base_url=f"{running.url}/v1", api_key="none", max_retries=0) as client,
    ):
        yield client


def _ours_and_theirs(create, **request):
    """Our count is read from the refusal of a limit that cannot fit."""
    with pytest.raises(openai.BadRequestError) as refused:
        create(model="smollm", max_tokens=WINDOW, **request)
    assert refused.value.code == "context_length_exceeded"
    ours = int(re.search(r"The prompt has (\d+) tokens", refused.value.message)[1])
    return ours, create(model="smollm", max_tokens=1, temperature=0, **request).usage.prompt_tokens


@pytest.mark.parametrize("messages", CHATS)
def test_a_chat_is_counted_as_the_engine_counts_it(guarded, messages):
    assert counts(policy(engine="llama.cpp"), {"messages": messages})[0].exact
    ours, theirs = _ours_and_theirs(guarded.chat.completions.create, messages=messages)
    assert ours == theirs


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("prompt", [*TEXTS, [504, 1917, 314]])
def test_a_completion_is_counted_as_the_engine_counts_it(guarded, prompt):
    ours, theirs = _ours_and_theirs(guarded.completions.create, prompt=prompt)
    assert ours == theirs


@pytest.mark.parametrize(
    "request_",
    [
        {"messages": [_user("When is high tide?")], "tools": TOOLS},
        {"messages": [_user([{"type": "text", "text": text} for text in TEXTS])]},
        {"messages": [_user("Why?"), {"role": "assistant", "content": "Because"}]},
    ],
    ids=["tools", "parts", "prefill"],
)
def test_what_we_cannot_count_is_asked_of_the_engine(guarded, request_):
    ours, theirs = _ours_and_theirs(guarded.chat.completions.create, **request_)
    assert ours == theirs


@pytest.mark.parametrize(
    ("path", "request_", "field"),
    [
        ("/v1/chat/completions", {"messages": CHATS[1]}, "prompt_tokens"),
        ("/v1/completions", {"prompt": TEXTS[1]}, "prompt_tokens"),
        ("/v1/messages", {"messages": CHATS[2], "system": "Be brief."}, "input_tokens"),
    ],
)
async def test_with_no_tokenizer_a_clamp_rests_on_the_engines_count(engine, path, request_, field):
    usage = ask(engine, request_ | {"max_tokens": 1}, path).json["usage"]
    guard = policy(
        engine="llama.cpp", tokenizer=None, context_length=WINDOW, replicas=(engine.removeprefix("http://"),)
    )
    async with admitting(guard) as admitter:
        admission = await admit(admitter, guard, request_ | {"max_tokens": 9999}, path)
    assert admission.clamped_to == WINDOW - usage[field] - usage.get("cache_read_input_tokens", 0)
