"""The processor's rules for an endpoint picker: how long to wait for it, and the model's name in an answer."""

import contextlib
import json

import pytest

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
