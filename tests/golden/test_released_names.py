"""Every public name of the release is still there. Names are only ever added to released-names.yaml, at a release."""

import ast
import contextlib
import io
import json
import re
from pathlib import Path

import pytest
import yaml
from prometheus_client import CollectorRegistry

from inferenceguard_cli.main import main
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.telemetry.metrics import Telemetry
from inferenceguard_operator.health import Monitor
from rigs.released import field_paths, spec_and_status_schema

REPOSITORY = Path(__file__).resolve().parents[2]
RELEASED = yaml.safe_load(Path(__file__).with_name("released-names.yaml").read_text())


def resource_fields():
    return set(field_paths(spec_and_status_schema(REPOSITORY)))


def helm_values():
    schema = json.loads((REPOSITORY / "charts/inferenceguard/values.schema.json").read_text())
    return set(field_paths(schema, schema["definitions"]))


def help_of(*command):
    with contextlib.redirect_stdout(io.StringIO()) as text, pytest.raises(SystemExit):
        main([*command, "--help"])
    return text.getvalue()


def flags():
    commands = re.findall(r"^    ([a-z]+)\b", help_of(), re.MULTILINE)
    return set(commands) | {
        f"{command} {flag}"
        for command in commands
        for option in re.findall(r"^  (-.*?)(?:  |$)", help_of(command).rpartition("\noptions:")[2], re.MULTILINE)
        for flag in re.findall(r"(?:^|, )(--?[-a-z]+)", option)
    }


def error_codes():
    return {code.value for code in Code}


def strings_in_the_source():
    files = [file for folder in ("cli", "filters", "operator") for file in (REPOSITORY / folder).rglob("*.py")]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    values = [*(node.value for node in nodes if isinstance(node, ast.Constant)), *vars(wire).values()]
    return {value for value in values if isinstance(value, str)}


def metrics():
    """The operator's own gauges exist only while it runs, so they are looked for in the source."""
    Telemetry(registry := CollectorRegistry())
    families = [*registry.collect(), *Monitor().collect()]
    return {family.name + "_total" * (family.type == "counter") for family in families} | {
        text for text in strings_in_the_source() if text.startswith("inferenceguard_operator_")
    }


PRESENT = {
    "resource fields": resource_fields,
    "helm values": helm_values,
    "commands and flags": flags,
    "error codes": error_codes,
    "metrics": metrics,
    "headers": strings_in_the_source,
    "environment variables": strings_in_the_source,
}


@pytest.mark.parametrize("kind", PRESENT)
def test_no_released_name_is_missing(kind):
    assert RELEASED[kind]
    assert sorted(set(RELEASED[kind]) - PRESENT[kind]()) == []
