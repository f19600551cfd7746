"""The processor's rules for an endpoint picker: how long to wait for it, and the model's name in an answer."""

import asyncio
import contextlib
import json

import pytest

from inferenceguard_filters.extproc import picker_watch
from inferenceguard_filters.extproc.picker_call import PickerLostError
from inferenceguard_filters.extproc.picker_silence import BRIEF_SECONDS, PickerSilence
from inferenceguard_filters.extproc.renaming import Renaming, models_in, renaming_between


def waits_of_two_at_once(silence):
    with contextlib.suppress(ConnectionError), silence.waiting(65) as first, silence.waiting(65) as second:
        raise ConnectionError
    return first, second


def test_once_it_has_stopped_choosing_one_request_at_a_time_waits_in_full_until_it_answers():
    silence = PickerSilence()
    assert waits_of_two_at_once(silence) == (65, 65)
    with contextlib.suppress(TimeoutError), silence.waiting(65):
        raise TimeoutError
    assert waits_of_two_at_once(silence) == waits_of_two_at_once(silence) == (65, BRIEF_SECONDS)
    with silence.waiting(65):
        pass
    assert waits_of_two_at_once(silence) == (65, 65)


def test_one_that_keeps_a_request_but_answers_others_has_not_stopped():
    silence = PickerSilence()
    with contextlib.suppress(TimeoutError), silence.waiting(65):
        with silence.waiting(65):
            pass
        raise TimeoutError
    assert waits_of_two_at_once(silence) == (65, 65)


@pytest.mark.parametrize(
    ("answers", "is_lost", "most_probes"),
    [
        pytest.param([True], False, 99, id="it-queues"),
        pytest.param([False], False, 99, id="it-is-shutting-down-and-serves-its-queue"),
        pytest.param([None, None, None, True], True, 7, id="frozen-and-another-takes-over"),
        pytest.param([True, True, None], True, 9, id="it-freezes-with-the-request-in-its-queue"),
        pytest.param([None, False], True, 2, id="frozen-and-marked-down"),
    ],
)
async def test_only_a_frozen_picker_loses_its_time(answers, is_lost, most_probes, monkeypatch):
    """The last answer is repeated, and None is silence. The picker chooses at the twelfth probe."""
    monkeypatch.setattr(picker_watch, "_STEP_SECONDS", 0.01)
    keys, chosen = [], asyncio.Event()

    async def probe(key):
        answer = answers[min(len(keys), len(answers) - 1)]
        keys.append(key)
        if len(keys) == 12:
            chosen.set()
        return await asyncio.Future() if answer is None else answer

    watch = picker_watch.PickerWatch()
    batch = watch.batch(probe)
    assert watch.batch(probe) is batch
    with pytest.raises(PickerLostError) if is_lost else contextlib.nullcontext():
        async with batch.waiting(65):
            await chosen.wait()
    assert (set(keys), len(keys) <= most_probes) == ({batch.key}, True)
    await asyncio.gather(*watch._tasks)


@pytest.mark.parametrize(
    ("asked", "served", "expected"),
    [
        pytest.param('{"model": "a"}', '{"model":"b"}', Renaming("b", "a"), id="renamed"),
        pytest.param('{"model": "\\u00e9<"}', '{"model":"é\\u003c"}', None, id="only-spelt-otherwise"),
        pytest.param('{"x":{"model":"n"},"model":"a"}', '{"model":"b","x":{"model":"n"}}', ("b", "a"), id="nested"),
        pytest.param("{}", '{"model":"b"}', None, id="none-was-asked-for"),
    ],
)
def test_a_new_name_is_noticed(asked, served, expected):
    assert renaming_between(models_in(asked.encode()), models_in(served.encode())) == expected


def test_only_the_name_of_the_model_is_put_back():
    answer = {"model": "b", "text": '{"model": "b"} b', "draft": {"model": "c"}}
    assert Renaming("b", 'a"').apply(json.dumps(answer).encode()) == json.dumps(answer | {"model": 'a"'}).encode()
