"""Loops that real models fall into, and the prompts that do and do not excuse them."""

import random

import pytest

from inferenceguard_filters.detectors.periods import closing_run
from rigs.judging import PROMPT, judged
from rigs.wires import Chat, Said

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
COUNT_UP = "".join(VERSE.format(number, number + 1) for number in range(300))
LOG = "warning: the disk is nearly full\n" * 60
REVIEWS = "Label these.\n" + "\n".join(" ".join(CHANCE.choices(WORDS, k=5)) for _ in range(400))
LOOP = "degenerate_output"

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
    "verses-that-nobody-asked-for": (PROMPT, COUNTDOWN, "length", LOOP),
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


@pytest.mark.parametrize("unit", ["!", "The tide is high. "])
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


def test_a_loop_in_the_reasoning_does_not_blame_the_budget():
    said = Said([], "length", tokens(PAGE * 5))
    assert judged(Chat(), said, stream=False, prompt="Scale this for 12 guests.", max_tokens=4000).verdict == LOOP


def test_a_sentence_is_cut_within_250_tokens_of_its_first_repeat():
    sentence = "The water rises, and then the water falls again, as it did the day before. "
    played = judged(Chat(), Said(tokens(OPENING + sentence * 100), "length"), stream=True, max_tokens=4000)
    assert played.verdict == LOOP
    assert played.judge.answer.pieces - len(tokens(OPENING + sentence)) <= 250


def test_more_copies_than_were_asked_for_are_seen_beyond_the_usual_window():
    said = Said(tokens("The tide is high, and the moon is low over the bay. " * 1000, 50), "length")
    played = judged(Chat(), said, stream=True, prompt="Give me 300 lines.", max_tokens=4000)
    assert (played.verdict, 600 <= played.judge.answer.pieces < 750) == (LOOP, True)


@pytest.mark.parametrize("period", [1, 7, 96, 500])
def test_the_closing_run_is_found_exactly(period):
    unit = bytes(random.Random(period).choices(range(97, 123), k=period))
    assert closing_run(b"START" + (unit * 2000)[:1777]) == (period, 1777)
