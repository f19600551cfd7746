"""The shortcuts, each held to the long way round."""

import dataclasses
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer

from inferenceguard_filters.counting import inspection
from inferenceguard_filters.counting.bounds import shape_of
from inferenceguard_filters.counting.encoder import Encoder
from inferenceguard_filters.dialects.request import Chat
from rigs.client import question
from rigs.counting import TEMPLATES, counter, counts, policy, vocabulary
from rigs.smollm import tokenizer_folder

QUICK = settings(max_examples=150, derandomize=True, deadline=None)
_PIECES = (
    "<|im_end|>",
    "<|im_start|>",
    "<|im_",
    "</think>",
    "<a>",
    "<b>",
    "<a><b>",
    " ",
    "\n",
    "a",
    "12",
    "\U0001d160",
)
TEXTS = st.lists(st.sampled_from(_PIECES) | st.text(max_size=6), max_size=8).map("".join)


def _proof(guard, request):
    shape = shape_of(Chat(request))
    return counter(guard).prove(shape), shape


@QUICK
@given(
    template=st.sampled_from(list(TEMPLATES)),
    engine=st.sampled_from(["vLLM", "SGLang", "NeMo", "Generic"]),
    turns=st.lists(st.tuples(st.sampled_from(["user", "assistant"]), TEXTS), min_size=1, max_size=4),
)
@pytest.mark.thorough
def test_the_bound_is_never_under_the_count(template, engine, turns):
    guard = policy(engine=engine, chat_template=TEMPLATES[template])
    request = {"messages": [{"role": role, "content": text} for role, text in turns]}
    proof, shape = _proof(guard, request)
    bound = proof.bound(shape.texts, counter(guard).expansion)
    (count,) = counts(guard, request)
    if bound is None:
        assert any("</think>" in text for _, text in turns)
    else:
        assert bound >= (count.low if count.exact else count.guess)


def test_the_bound_is_tight_where_each_byte_is_a_token():
    guard, request = policy(engine="vLLM"), question("1a2b3c" * 50)
    proof, shape = _proof(guard, request)
    assert 0 <= proof.bound(shape.texts, counter(guard).expansion) - counts(guard, request)[0].low < 20


def _on(expression):
    return policy(chat_template="{% set text = messages[0].content %}" + expression)


@pytest.mark.parametrize(
    "template",
    [
        "{{ text * 9 }}",
        "{{ 'x' * (text | length) }}",
        "{{ text | tojson }}",
        "{{ messages }}",
        "{{ '' ~ [text] }}",
        "{{ '%r' % text }}",
        "{{ '{!r}'.format(text) }}",
        "{{ text | e }}",
        "{{ text.upper() }}",
        "{{ text.replace('', 'long') }}",
        "{{ 'aaa'.replace('a', text) }}",
        "{{ 'long' if text[0] == 'a' }}",
        "{{ 'long' if text[1:] }}",
        "{{ 'long' if text > 'a' }}",
        "{{ 'long' if text is lower }}",
        "{{ 'long' if text in ['a'] }}",
        "{{ 'long' if 'ab' in text ~ 'b' }}",
        "{{ 'long' if not text.strip('a') }}",
        "{{ {'a': 'long'}[text] }}",
        "{{ {'a': 'long'}.get(text) }}",
        "{{ {text: 'long'}.a }}",
        "{{ messages | map(attribute='content') | map('length') | sum }}",
        "{{ 'long' if messages | selectattr('content', 'eq', 'a') | list }}",
        "{{ ['a', 'long'] | random }}",
        "{% for letter in text %}long{% endfor %}",
        "{% set whole %}{{ text }}{% endset %}{{ whole | length }}",
        "{% filter upper %}{{ text }}{% endfilter %}",
        "{% autoescape true %}{{ text }}{% endautoescape %}",
        "{% macro m() %}{{ text }}{% endmacro %}{{ m() | urlencode }}",
    ],
)
@pytest.mark.thorough
def test_a_template_that_looks_inside_a_text_gets_no_proof(template):
    assert _proof(_on(template), question("a"))[0] is None


def test_a_proof_counts_copies_and_holds_only_without_what_the_template_looks_for():
    guard = _on("{{ text | trim }}: {{ text }}{{ 'x' * 999 if 'magic' in text }}")
    proof, _ = _proof(guard, question())
    assert proof.bound(["tide"], counter(guard).expansion) == len("tide: tide")
    assert proof.bound(["magic"], counter(guard).expansion) is None


def test_a_template_that_prints_the_date_has_a_proof():
    guard = _on("{% set day = strftime_now('%d %B %Y') %}{{ 'Today: ' + day + text }}")
    proof, _ = _proof(guard, question())
    assert proof.bound(["a"], counter(guard).expansion) >= len("Today: 30 September 2031a")


def _small(normalizer=None, splitter=None):
    """A byte-fallback vocabulary with awkward added tokens."""
    tokens = ["▁", "a", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = Tokenizer(models.BPE({token: at for at, token in enumerate(tokens)}, [("▁", "a")], byte_fallback=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    flags = {"<|im_end|>": {"rstrip": True}, "<|im_start|>": {"lstrip": True}, "<a>": {}, "<b>": {}, "<a><b>": {}}
    tokenizer.add_special_tokens([AddedToken(text, normalized=False, **more) for text, more in flags.items()])
    return tokenizer


@pytest.fixture(scope="module", params=["smollm", "smollm-as-file", "prepend", "metaspace", "nfc"])
def tokenizers(request):
    """The reference, and what we make of it."""
    smollm = vocabulary(str(tokenizer_folder()), request.param == "smollm-as-file")
    small = {
        "prepend": (normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]), None),
        "metaspace": (None, pre_tokenizers.Metaspace(prepend_scheme="first")),
        "nfc": (normalizers.NFC(), None),
    }
    ours = smollm
    if request.param in small:
        text = _small(*small[request.param]).to_str()
        description = json.loads(text)
        expansion, boundaries = inspection.expansion_of(description, 0), inspection.boundaries_of(description)
        ours = dataclasses.replace(smollm, backend=text, fast=False, expansion=expansion, boundaries=boundaries)
    assert ours.boundaries
    return Tokenizer.from_str(ours.backend), ours.expansion, Encoder(ours, ours.boundaries)


@QUICK
@given(text=TEXTS, more=TEXTS)
@pytest.mark.thorough
def test_cached_equals_uncached_and_both_are_under_the_bound(tokenizers, text, more):
    reference, expansion, encoder = tokenizers
    for prompt in (text, text + more, text + more, more + text):
        tokens = len(reference.encode(prompt, add_special_tokens=False))
        assert encoder.count(prompt) == tokens <= expansion.weigh(prompt) + expansion.extra


@pytest.mark.parametrize("normalizer", [normalizers.NFKC(), normalizers.Lowercase(), normalizers.Replace("a", "aaa")])
def test_a_tokenizer_that_can_lengthen_text_has_no_bound(normalizer):
    assert inspection.expansion_of(json.loads(_small(normalizer).to_str()), 0) is None


def test_the_fast_tokenizer_is_used_only_where_it_agrees():
    plain, with_digits = (vocabulary(str(tokenizer_folder()), as_file) for as_file in (False, True))
    assert plain.fast
    assert not inspection.fast_agrees(plain.backend, Tokenizer.from_str(with_digits.backend), json.loads(plain.backend))


@pytest.mark.parametrize(
    "template",
    [
        *TEMPLATES.values(),
        "{% for m in messages %}\n  {% generation %}{{ m | tojson(indent=1, sort_keys=true) }}{% endgeneration %}\n"
        "  {% break %}\n{% endfor %}\n{{ strftime_now('%%') }}{{ messages[-1].content }}{{ dict(a=pad_token) }}\n",
    ],
    ids=[*TEMPLATES, "helpers"],
)
@pytest.mark.parametrize("continues", [False, True])
def test_templates_render_as_in_transformers(template, continues):
    turns = [{"role": "user", "content": "Où <b>?"}, {"role": "assistant", "content": "It is "}]
    options = {"continue_final_message": continues, "add_generation_prompt": not continues}
    renderer = counter(policy(chat_template=template)).renderer
    reference = AutoTokenizer.from_pretrained(tokenizer_folder())
    expected = reference.apply_chat_template(turns, chat_template=template, tokenize=False, **options)
    assert renderer.render(*renderer.prepare(Chat({"messages": turns} | options))) == expected
