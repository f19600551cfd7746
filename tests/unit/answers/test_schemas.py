"""Tool calls and JSON that parse, but are not what the request describes."""

import json
import socket

import pytest

from inferenceguard_filters.detectors.schemas import SchemaCheck
from rigs.judging import judged
from rigs.wires import APIS, Said

PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
OFFERS = {
    "chat": lambda name: {"type": "function", "function": {"name": name, "parameters": PORT}},
    "responses": lambda name: {"type": "function", "name": name, "parameters": PORT},
    "messages": lambda name: {"name": name, "input_schema": PORT},
}
PINS = {
    "chat": lambda name: {"type": "function", "function": {"name": name}},
    "responses": lambda name: {"type": "function", "name": name},
    "messages": lambda name: {"type": "tool", "name": name},
}
FORMATS = {
    "chat": {"response_format": {"type": "json_schema", "json_schema": {"name": "p", "schema": PORT}}},
    "responses": {"text": {"format": {"type": "json_schema", "name": "p", "schema": PORT}}},
    "messages": {"output_config": {"format": {"type": "json_schema", "schema": PORT}}},
    "ollama": {"format": PORT},
}


def call(api, arguments='{"port": "Gull"}', **extra):
    return judged(APIS[api], Said([], "tool_calls", arguments=[arguments]), stream=True, extra=extra)


def breach(value, schema):
    return SchemaCheck().breach(json.dumps(value), json.dumps(schema, separators=(",", ":")).encode())


def broken(value, schema):
    return (found := breach(value, schema)) and found.keyword


@pytest.mark.parametrize("api", OFFERS)
def test_a_call_must_fit_the_tools(api):
    tide, note = OFFERS[api]("tide_table"), OFFERS[api]("note")
    assert call(api, tools=[tide, note]).verdict == "pass"
    assert call(api, tools=[tide, note], tool_choice=PINS[api]("tide_table")).verdict == "pass"
    assert call(api, tools=[note]).verdict == "invalid_tool_call"
    assert call(api, tools=[tide, note], tool_choice=PINS[api]("note")).verdict == "invalid_tool_call"
    assert call(api, '{"port": 7}', tools=[tide]).verdict == "invalid_tool_call"


def test_blank_arguments_suit_only_a_tool_that_requires_none():
    tide = OFFERS["chat"]("tide_table")
    assert call("chat", "", tools=[tide]).verdict == "invalid_tool_call"
    tide["function"]["parameters"] = PORT | {"required": []}
    assert call("chat", "", tools=[tide]).verdict == "pass"


def test_a_tool_search_may_load_any_tool():
    assert call("responses", tools=[OFFERS["responses"]("note"), {"type": "tool_search"}]).verdict == "pass"


@pytest.mark.parametrize("api", FORMATS)
def test_json_must_fit_its_schema(api):
    answers = ('{"port": "Gull"}', '{"harbour": "Gull"}')
    verdicts = [judged(APIS[api], Said([text]), stream=False, extra=FORMATS[api]).verdict for text in answers]
    assert verdicts == ["pass", "invalid_json"]


@pytest.mark.parametrize(("options", "again"), [({}, True), ({"temperature": 0}, False), ({"seed": 1}, False)])
def test_only_a_sampled_answer_is_worth_another_try(options, again):
    fault = call("chat", "{}", tools=[OFFERS["chat"]("tide_table")], **options).fault
    assert (fault.by_chance, fault.blames_replica) == (again, False)


@pytest.mark.parametrize(
    ("value", "schema", "keyword"),
    [
        ({"a": "{}"}, {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"type": "object"}}}, "type"),
        ({"a": {"b": 1}}, {"properties": {"a": {"$ref": "#"}}, "additionalProperties": False}, "additionalProperties"),
        ("c", {"$schema": "http://json-schema.org/draft-07/schema#", "enum": ["a", "b"]}, "enum"),
        (1, {"oneOf": [{"type": "string"}, {"type": "null"}]}, "oneOf"),
        (3.0, {"type": "integer"}, None),
        (None, {"type": "string", "nullable": True}, None),
        (0.5, {"minimum": 0, "exclusiveMinimum": True}, None),
        ("a", {"oneOf": [{"pattern": "a"}, {"pattern": "b"}]}, None),
        ({"ab": 1}, {"patternProperties": {"^a": {}}, "additionalProperties": False}, None),
        (1, {"type": "STRING"}, None),
        ([1], {"items": [{"type": "integer"}]}, None),
        (1, {"$ref": "#/nowhere"}, None),
        (1, {"$ref": "#"}, None),
    ],
    ids=repr,
)
def test_keywords(value, schema, keyword):
    assert broken(value, schema) == keyword


@pytest.mark.parametrize(
    ("value", "schema", "path"),
    [
        ({"port": 7}, PORT, "port"),
        ({"stops": [{"port": "Gull"}, {}]}, {"properties": {"stops": {"items": PORT}}}, "stops[1].port"),
        ({"port": "Gull", "prompt is too long": 1}, PORT | {"additionalProperties": False}, "prompt_is_too_long"),
        ({"a" * 5000: 1}, {"additionalProperties": {"type": "string"}}, "a" * 200),
        ([], PORT, ""),
    ],
    ids=["wrong", "missing", "unwanted", "endless", "whole"],
)
def test_a_breach_names_its_field(value, schema, path):
    assert breach(value, schema).path == path


def test_the_field_is_told_to_the_caller_and_kept_from_the_log():
    in_a_call = call("chat", '{"port": 7}', tools=[OFFERS["chat"]("tide_table")]).fault
    in_the_text = judged(APIS["chat"], Said(["{}"]), stream=False, extra=FORMATS["chat"]).fault
    for fault in (in_a_call, in_the_text):
        assert fault.text.endswith("rule of its schema. The field is port.")
        assert "port" not in fault.message


def test_a_remote_reference_is_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        assert broken(1, {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema"}) is None
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("draft", [{}, {"$schema": "https://json-schema.org/draft/2020-12/schema"}], ids=["", "named"])
def test_a_schema_that_would_take_for_ever_is_given_up(draft):
    doubling = {f"d{n}": draft | {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    assert broken(1, {"$ref": "#/$defs/d0", "$defs": doubling | {"d60": {"type": "string"}}}) is None
    assert broken(["a" * 60 + "!"], {"items": draft | {"pattern": "^(a+)+$"}}) is None


def test_a_long_list_uses_up_the_budget():
    assert broken([1] * 50 + ["a"], {"items": {"type": "integer"}}) == "type"
    assert broken([1] * 5000 + ["a"], {"items": {"type": "integer"}}) is None
