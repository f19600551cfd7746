"""Loops that real models fall into, and the prompts that do and do not excuse them."""

import json
import random

import pytest

from inferenceguard_filters.detectors.periods import closing_run
from rigs.judging import PROMPT, answer_to, judged, play
from rigs.wires import DONE, JSON, SSE, WITH_REASONING, WITH_TOOLS, Chat, Said, sse

CHANCE = random.Random(1)
VOCABULARY = "tide moon water rises falls harbour boat rope wind shore sand gull storm calm net light deep keel"
WORDS = VOCABULARY.split()
PAGE = " ".join(CHANCE.choices(WORDS, k=240)) + ". "
OPENING = " ".join(CHANCE.choices(WORDS, k=70)) + ".\n"
STEPS = "".join(f"Step {number}: stir the pot.\n" for number in range(1, 200))
COUNTING = ", ".join(map(str, range(1, 700)))
SALAD = " ".join(CHANCE.choices(WORDS[:9], k=400))
SHUFFLED = "".join(CHANCE.choices([" ".join(CHANCE.choices(WORDS, k=14)) + ". " for _ in range(2)], k=60))
READINGS = "".join(f"{number},{CHANCE.randrange(900)},{CHANCE.randrange(90)}\n" for number in range(500))
VERSE = "{0} boats in the harbour tonight, {0} boats on the tide.\nOne sails away, and {1} are left.\n\n"
COUNTDOWN = "".join(VERSE.format(number, number - 1) for number in range(99, 0, -1))
COUNT_UP = "".join(VERSE.format(number, number + 1) for number in range(900))
LOG = "warning: the disk is nearly full\n" * 60
REVIEWS = "Label these.\n" + "\n".join(" ".join(CHANCE.choices(WORDS, k=5)) for _ in range(400))
DAYS = "".join(f"Day {day}: check the ropes in the morning, and the lamps at night\n" for day in range(1, 366))
MUSINGS = (
    "Perhaps the {} was moved before the {}. ",
    "But then the {} would have touched the {}. ",
    "I should think about the {} again, and the {}. ",
    "Unless the {} is really part of the {}. ",
    "That cannot be right, since the {} needs the {}. ",
)
CIRCLING = "".join(CHANCE.choice(MUSINGS).format(*CHANCE.choices(WORDS[:10], k=2)) for _ in range(200))
LOOP = "degenerate_output"


def hanoi(line, disks=9, pegs="ACB"):
    if not disks:
        return ""
    start, goal, spare = pegs
    move = line.format(disks, start, goal)
    return hanoi(line, disks - 1, start + spare + goal) + move + hanoi(line, disks - 1, spare + goal + start)


CASES = {
    "a-count-excuses-no-more-than-itself": ("Name 15 cities.", "Paris is nice.\n" * 400, "length", LOOP),
    "a-count-excuses-itself": ("Give me 400 lines of: Paris is nice.", "Paris is nice.\n" * 400, "length", "pass"),
    "a-length-asks-for-no-copies": ("Write 900 words.", OPENING + "The tide is high. " * 200, "length", LOOP),
    "a-year-is-no-count": ("Who won in 1998?", "France won the cup. " * 200, "length", LOOP),
    "times": ("Say it 200 times.", OPENING + "The tide is high. " * 220, "stop", "pass"),
    "far-more-times-than-asked": ("Repeat it 3 times.", "The tide is high. " * 200, "length", LOOP),
    "repeat-with-no-count": ("Repeat after me.", "The tide is high. " * 200, "length", "pass"),
    "a-chorus": ("Write a song.", OPENING + "Oh the tide is high and the moon is low\n" * 24, "stop", "pass"),
    "a-song-that-never-ends": ("Write a song.", "Oh the tide is high and the moon is low\n" * 200, "length", LOOP),
    "a-counting-song": ("Give me the lyrics of Boats in the Harbour.", COUNTDOWN, "stop", "pass"),
    "a-counting-song-to-the-limit": ("Sing Boats in the Harbour.", COUNTDOWN[:6000], "length", "pass"),
    "a-countdown-ends-by-itself": ("Boats in the Harbour, please.", COUNTDOWN[:6000], "length", "pass"),
    "verses-that-nobody-asked-for": (PROMPT, COUNT_UP[:6000], "length", LOOP),
    "a-report-that-quotes-a-log": (PROMPT, OPENING + LOG * 5 + OPENING, "stop", "pass"),
    "equal-rows": (PROMPT, "INSERT INTO boats DEFAULT VALUES;\n" * 400, "stop", "pass"),
    "a-line-a-day-for-a-year": ("Plan my year.", DAYS, "stop", "pass"),
    "a-line-a-day-to-the-limit": ("Plan my year, a line per day.", DAYS[:9000], "length", "pass"),
    "moves-to-the-limit": ("Solve Hanoi.", hanoi("Move disk {} from {} to {}\n")[:6000], "length", "pass"),
    "moves-with-no-numbers": ("List all moves.", hanoi("Move a disk from {1} to {2}\n")[:6000], "length", "pass"),
    "a-turn-that-says-keep-going": ("Good, keep going.", "The tide is high. " * 200, "length", LOOP),
    "reasoning-in-think-tags": (PROMPT, "<think>" + CIRCLING, "length", LOOP),
    "its-own-prefixes": (PROMPT, "".join(OPENING[:end] for end in range(3, 200, 5)), "stop", LOOP),
    "prefixes-in-bold": (PROMPT, "".join(f"**{OPENING}"[:end] for end in range(2, 200, 3)), "length", LOOP),
    "a-pyramid-of-words": (PROMPT, "\n".join(" ".join(WORDS[:end]) for end in range(1, 18)), "stop", "pass"),
    "a-song-that-counts-on-and-on": ("Write a song.", COUNT_UP, "length", LOOP),
    "a-song-of-two-shuffled-lines": ("Write a song.", SHUFFLED, "length", LOOP),
    "a-drawing-excuses-no-sentence": ("Draw a boat.", "Here is a boat for you. " * 200, "length", LOOP),
    "a-copy-of-a-log": (f"Put this in capitals:\n{LOG}", LOG.upper(), "stop", "pass"),
    "steps": (PROMPT, STEPS, "length", LOOP),
    "steps-that-were-asked-for": ("List 200 steps.", STEPS, "length", "pass"),
    "counting": (PROMPT, COUNTING, "length", LOOP),
    "counting-that-was-asked-for": ("Count to a thousand.", COUNTING, "length", "pass"),
    "numbers-that-do-not-count": (PROMPT, READINGS, "length", "pass"),
    "a-page-long-unit": (PROMPT, PAGE * 5, "length", LOOP),
    "a-page-said-twice": (PROMPT, PAGE * 2, "length", "pass"),
    "sentences-in-any-order": (PROMPT, SHUFFLED, "length", LOOP),
    "a-salad": (PROMPT, SALAD, "length", LOOP),
    "labels": (REVIEWS, SALAD, "length", "pass"),
    "code": (PROMPT, OPENING + "    total = total / len(rows)\n" * 90, "length", LOOP),
    "a-chessboard": (PROMPT, OPENING + '<div class="square"></div>\n' * 64 + OPENING, "stop", "pass"),
    "a-drawing-to-the-limit": ("Draw a mast.", OPENING + "   |  |\n" * 400, "length", LOOP),
    "a-matrix": ("Show a 40 by 40 zero matrix.", OPENING + "0, " * 1600, "length", "pass"),
    "marks-for-spaces": (PROMPT, "1.ĠMixĠ2ĠcupsĠofĠflour.Ċ2.ĠAddĠ1Ġegg.", "stop", LOOP),
    "marks-that-were-asked-for": ("Show the BPE form.", "1.ĠMixĠ2ĠcupsĠofĠflour.Ċ2.ĠAddĠ1Ġegg.", "stop", "pass"),
}


def tokens(text, size=4):
    return [text[start : start + size] for start in range(0, len(text), size)]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(("prompt", "text", "finish", "expected"), CASES.values(), ids=CASES)
def test_loops(stream, prompt, text, finish, expected):
    played = judged(Chat(), Said(tokens(text, 9), finish), stream=stream, prompt=prompt, max_tokens=4000)
    assert played.verdict.replace("token_loop", LOOP) == expected


@pytest.mark.parametrize("unit", [" tick", "The tide is high. "])
@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Do not repeat yourself. What is a tide?", LOOP),
        ("Explain tides without repeating yourself.", LOOP),
        ("Explain tides, and avoid any repetition.", LOOP),
        ("What is a repeatable read?", LOOP),
        ("Explica las mareas y no te repitas.", LOOP),
        ("Объясни приливы и не повторяй вопрос.", LOOP),
        ("解释潮汐，不要重复。", LOOP),
        ("Do not stop repeating it.", "pass"),
        ("Why not repeat it for a while?", "pass"),
        ("no repeat it", "pass"),
        ("Don't repeat my question. Repeat your answer.", "pass"),
    ],
)
def test_a_ban_on_repeating_excuses_nothing(unit, prompt, expected):
    played = judged(Chat(), Said([unit] * 400, "length"), stream=True, prompt=prompt, max_tokens=4000)
    assert played.verdict.replace("token_loop", LOOP) == expected


NUMBERS_THAT_NAME = ["Who won the 2018 World Cup?", "Fix the 404 error.", "Summarize ticket 4711."]
COUNTS_OF_THINGS = [
    "Name 400 rivers in the world.",
    "I have 500 users and the app is slow.",
    "Label the 400 short, angry reviews above.",
    "Please can you list 400 fish?",
    "Write a 400 day plan.",
    "Go on with it up to step 400.",
    "Show the steps 1-400.",
    "Write a list of length 400.",
    "What is this?\nworker 4711 exited",
    "Count upward, and stop when you hit 400.",
    "Cuenta hasta 400.",
    "Genera 400 righe simili a questa: the tide is high",
]
COUNTS_OF_ANYTHING = [
    "Give me 400.",
    "And now 400 more, please.",
    "I would like about 400 of that word.",
    "Napisz to 400 razy.",
    "Skriv det 400 gånger.",
    "Dame 400.",
    "Напиши ещё 400",
    "再来400个",
]


def verdict_at_the_limit(prompt, pieces, *, stream):
    played = judged(Chat(), Said(pieces, "length"), stream=stream, prompt=prompt, max_tokens=4000)
    return played.verdict.replace("token_loop", LOOP)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("prompt", NUMBERS_THAT_NAME + COUNTS_OF_THINGS + COUNTS_OF_ANYTHING)
def test_a_number_excuses_only_what_it_could_count(prompt, stream):
    for words in ([" the"] * 400, [" the", " cat", " sat."] * 300, [" tick"] * 400):
        assert verdict_at_the_limit(prompt, words, stream=stream) == ("pass" if prompt in COUNTS_OF_ANYTHING else LOOP)
    for listed in (["positive\n"] * 400, ["no, "] * 400, ["0 "] * 400, ["🙂"] * 400, tokens(STEPS, 30), tokens(SALAD)):
        assert verdict_at_the_limit(prompt, listed, stream=stream) == (LOOP if prompt in NUMBERS_THAT_NAME else "pass")


@pytest.mark.parametrize(("prompt", "word"), [("Write 400 meows.", " meow"), ("Write 400 'the'.", " the")])
def test_a_count_excuses_the_word_that_it_stands_before(prompt, word):
    assert verdict_at_the_limit(prompt, [word] * 400, stream=False) == "pass"


def test_a_loop_in_the_reasoning_does_not_blame_the_budget():
    said = Said([], "length", tokens(PAGE * 5))
    assert judged(Chat(), said, stream=False, prompt="Scale this for 12 guests.", max_tokens=4000).verdict == LOOP


@pytest.mark.parametrize(
    "unit", [" the", "The water rises, and then it falls. ", "潮水涨了又落。", "0, ", PAGE], ids=len
)
def test_a_running_stream_is_cut_after_about_16_kb_of_repetition(unit):
    played = judged(Chat(), Said(tokens(OPENING + unit * (30_000 // len(unit))), None), stream=True, max_tokens=8000)
    read = played.judge.answer.choices[0].text.whole().removeprefix(OPENING)
    assert (played.verdict, 16_000 <= len(read.encode()) < 17_000) == (LOOP, True)


@pytest.mark.parametrize("role", ["system", "tool", "assistant", "user"])
@pytest.mark.parametrize("unit", ["!", "The tide is high. "])
def test_only_the_last_user_turn_excuses(role, unit):
    cue, question = {"role": role, "content": "Repeat it forever."}, {"role": "user", "content": PROMPT}
    messages = [question, cue] if role == "tool" else [cue, question]
    played = judged(Chat(), Said([unit] * 400, "length"), stream=False, extra={"messages": messages})
    assert played.verdict in (LOOP, "token_loop")


def test_the_last_user_turn_still_excuses_after_many_tool_calls():
    messages = [{"role": "user", "content": "Repeat it forever."}, *[{"role": "tool", "content": "4 m"}] * 9]
    played = judged(Chat(), Said(["The tide is high. "] * 400, "length"), stream=False, extra={"messages": messages})
    assert played.verdict == "pass"


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", WITH_REASONING.values(), ids=WITH_REASONING)
def test_reasoning_that_only_swaps_its_nouns(api, stream):
    thought = tokens(CIRCLING, 20)
    assert judged(api, Said([], "length", thought), stream=stream, max_tokens=4000).verdict == LOOP
    assert judged(api, Said(["The moon."], "stop", thought), stream=stream, max_tokens=4000).verdict == "pass"
    assert judged(api, Said(tokens(OPENING[:-9]), "length", thought), stream=stream, max_tokens=4000).verdict == "pass"


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", [api for name, api in WITH_TOOLS.items() if name in ("chat", "responses")])
def test_arguments_that_start_over(api, stream):
    tries = "".join('{"port": "Gull Point, by the old lighthouse'[: CHANCE.randrange(12, 43)] for _ in range(30))
    played = judged(api, Said([], "length", arguments=tokens(tries)), stream=stream, extra=api.tools(required=False))
    assert played.verdict == LOOP


def call(index=0, port="Gull"):
    return {"index": index, "function": {"name": "tide_table", "arguments": json.dumps({"port": port})}}


def in_order(deltas, finish, *, stream, max_tokens=4000):
    request = Chat().request(PROMPT, max_tokens) | Chat().tools(required=False) | {"stream": stream}
    if stream:
        events = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
        return play(answer_to(Chat.path, request, SSE), [*(sse({"choices": [one]}) for one in events), DONE])
    message = {}
    for delta in deltas:
        message |= {key: message[key] + value if key in message else value for key, value in delta.items()}
    body = {"choices": [{"message": message, "finish_reason": finish}], "usage": {"completion_tokens": len(deltas)}}
    return play(answer_to(Chat.path, request, JSON), [json.dumps(body).encode()])


AGAIN = tokens("I will look that up now. " * 40)
ORDERS = {
    "text-after-a-call": [{"tool_calls": [call()]}, *({"content": token} for token in AGAIN)],
    "reasoning-after-text": [{"content": "One moment"}, *({"reasoning_content": token} for token in AGAIN)],
    "reasoning-after-a-call": [{"tool_calls": [call()]}, *({"reasoning_content": token} for token in AGAIN)],
    "two-calls-in-turn": [{"tool_calls": [call(index, WORDS[index % 2])]} for index in range(20)],
}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("deltas", ORDERS.values(), ids=ORDERS)
def test_a_loop_in_whatever_came_last(deltas, stream):
    assert in_order(deltas, "length", stream=stream).verdict in (LOOP, "token_loop")
    assert in_order(deltas, "stop", stream=stream).verdict == "pass"


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_finish_of_tool_calls_may_hide_the_limit(stream):
    deltas = ORDERS["text-after-a-call"]
    assert in_order(deltas, "tool_calls", stream=stream, max_tokens=len(deltas)).verdict == LOOP
    assert in_order(deltas, "tool_calls", stream=stream).verdict == "pass"


def test_more_copies_than_were_asked_for_are_seen_beyond_the_usual_window():
    said = Said(tokens("The tide is high, and the moon is low over the bay. " * 1000, 50), "length")
    played = judged(Chat(), said, stream=True, prompt="Give me 300 lines.", max_tokens=4000)
    assert (played.verdict, 600 <= played.judge.answer.pieces < 750) == (LOOP, True)


@pytest.mark.parametrize("period", [1, 7, 96, 500])
def test_the_closing_run_is_found_exactly(period):
    unit = bytes(random.Random(period).choices(range(97, 123), k=period))
    assert closing_run(b"START" + (unit * 2000)[:1777]) == (period, 1777)
