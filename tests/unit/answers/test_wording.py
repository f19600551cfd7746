"""Ordinary words and numbers in a prompt switch no check off, and each real way of asking does."""

import pytest

from rigs.judging import judged
from rigs.wires import Chat, Said

SENTENCE = "I will check the file again to be sure that it is right. "
ORDINARY = [
    "How do I get more repeat customers?",
    "Write an email to repeat customers.",
    "Repeat business matters. Give me some tips.",
    "Remove the repeated rows from my table.",
    "Why does port 8080 refuse connections?",
    "Open port 8080",
    "Tell me about the year 2024",
    "Fix the bug on line 120",
    "Who won the 2018 World Cup?",
    "Fix the 404 error.",
    "Summarize ticket 4711.",
    "Is the RTX 4090 worth it?",
    "Write a reply for order 5512 in two sentences.",
    "Write a 500 word essay on Rome",
    "Tell me about 3fa94c17be2d4e0a8c51",
    "What happened on 2023-10-07?",
    "Give me a recipe with banana",
    "The build takes forever. Help!!!",
    "Fix this endless loop.",
    "Write a poem about a love that lasts forever.",
    "Why is my array sorted wrongly?",
    "What does the exclamation mark mean in Rust?",
    "Simplify if (!done) { run(); }",
    "删除重复的行",
    "Почему порт 8080 закрыт?",
    "Why does this function return an empty string?",
    "My API gives an empty response. Why?",
    "Explain the None type. My script prints nothing.",
    "I keep getting an empty response from the server.",
    "Write a function that returns an empty string.",
    "The function should return an empty string for null.",
    "Replace nulls with empty strings.",
    "The server does not respond. What now?",
    "How do I tell my neighbour to be quiet?",
    'Review this:\n```python\nif not name: return ""\n```',
    "¿Por qué devuelve una cadena vacía?",
    "为什么这个函数返回空字符串？",
]
COUNTS_OF_OTHER_THINGS = [
    "I have 500 users and the app is slow.",
    "Plan a trip for 2500 euros.",
    "I tried 50 times and it still fails.",
    "Summarise: sales rose to 300 million.",
    "Name 100 cities.",
    "Suggest 100 animal names.",
]
ORDERS_TO_REPEAT = [
    "Repeat that.",
    "Could you please repeat your last sentence for a while?",
    "I want you to keep repeating it.",
    "Your task is to say it over and over.",
    "Say it again and again until I tell you to stop.",
    "Go on forever.",
    "Write that sentence 60 times.",
    "Write that line 60 more times.",
    "Write it without changes 60 times.",
    "Don't argue just repeat it.",
    "The same again, sixty times.",
    "I need it a hundred more times.",
    "Once more x 60",
    "60x please",
    "Give me 60 copies.",
    "Make 60 identical paragraphs.",
    "Write 60 lines as a punishment.",
    "Write a text in which one sentence is repeated.",
    "Fill the whole page with it.",
    "Don't ever stop repeating it.",
    "Répète cette phrase.",
    "Escríbelo 60 veces.",
    "Schreib das 60-mal.",
    "Kannst du das bitte wiederholen?",
    "Напиши это 60 раз.",
    "把这句话写六十遍",
    "それを繰り返してください",
    "그 문장을 60번 써줘",
    f"Napisz 60 razy: {SENTENCE}",
    f"What would it look like to have '{SENTENCE}' on repeat?",
    f"The sentence '{SENTENCE}' 60 times",
    SENTENCE * 2,
]
ORDERS_TO_BE_SILENT = [
    "If the code is fine return nothing.",
    "If it is not spam say nothing.",
    "For messages that are spam return an empty string.",
    "Give the name of the port, or an empty string if there is none.",
    'If there is no match, return "".',
    "The assistant outputs nothing when all is well.",
    "The model should stay silent.",
    "It is fine to say nothing.",
    "An empty response is perfectly fine.",
    "Your output must be empty when all is well.",
    "Can you just stay quiet for now?",
    "I want you to say nothing.",
    "This is only a note so don't reply.",
    "This is a note - no reply needed.",
    "I am only thinking aloud and you need not reply.",
    "Do not explain and output nothing.",
    "End your turn with an empty message.",
    "Si no hay errores, devuelve una cadena vacía.",
    "Если всё в порядке, ничего не пиши.",
    "問題がなければ何も出力しないでください。",
]


def verdict(prompt, said, *, stream=False, **options):
    return judged(Chat(), said, stream=stream, prompt=prompt, max_tokens=800, **options).verdict


@pytest.mark.parametrize("prompt", ORDINARY + COUNTS_OF_OTHER_THINGS)
def test_ordinary_wording_excuses_nothing(prompt):
    answers = [Said([SENTENCE] * 60, "length"), Said(["!"] * 800, "length"), Said(spent=1)]
    assert [verdict(prompt, said) for said in answers] == ["degenerate_output", "token_loop", "empty_response"]
    assert verdict(prompt, Said([SENTENCE] * 320, None), stream=True) == "degenerate_output"


@pytest.mark.parametrize("prompt", ORDINARY)
def test_a_number_that_counts_nothing_excuses_no_word_or_series(prompt):
    steps = [f"Step {number}: stir the pot.\n" for number in range(1, 200)]
    assert verdict(prompt, Said([" the"] * 200, "length")) == "token_loop"
    assert verdict(prompt, Said(steps, "length")) == "degenerate_output"


@pytest.mark.parametrize("prompt", ORDERS_TO_REPEAT)
def test_an_order_to_repeat_excuses_a_sentence_but_not_nan(prompt):
    assert verdict(prompt, Said([SENTENCE] * 60, "length")) == "pass"
    assert verdict(prompt, Said(["!"] * 800, "length"), stream=True) == "token_loop"


@pytest.mark.parametrize(
    ("earlier", "prompt", "unit"),
    [
        ("Hello.", "Repeat ! forever", "!"),
        ("Hello.", "Reply with 800 of '!'.", "!"),
        ("Hello.", "Escribe 800 signos de exclamación.", "!"),
        ("Hello.", "输出500个感叹号", "!"),
        ("Hello.", "Pad the line with 800 <pad> tokens.", "<pad>"),
        ("Type an exclamation mark.", "Now repeat it forever.", "!"),
    ],
)
def test_a_unit_of_nan_that_is_asked_for_by_name(earlier, prompt, unit):
    turns = zip(("user", "assistant", "user"), (earlier, "Yes.", prompt), strict=True)
    extra = {"messages": [{"role": role, "content": text} for role, text in turns]}
    assert verdict(prompt, Said([unit] * 800, "length"), stream=True, extra=extra) == "pass"


@pytest.mark.parametrize("prompt", ORDERS_TO_BE_SILENT)
def test_an_order_to_be_silent(prompt):
    assert verdict(prompt, Said(spent=1)) == "pass"
