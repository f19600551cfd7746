import json
from pathlib import Path

import pytest
import yaml

from inferenceguard_cli.main import main
from inferenceguard_filters.contract.policy import Policy
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.attach import envoy_snippet
from inferenceguard_operator.plan import Plan
from rigs.manifests import guard

HERE = Path(__file__).parent


def test_render_prints_the_golden_file(capsys):
    assert main(["render", "-f", str(HERE / "guards.yaml"), "--upstream", "192.0.2.1:8000"]) == 0
    assert yaml.safe_load(capsys.readouterr().out) == yaml.safe_load((HERE / "guards.rendered.yaml").read_text())


def test_render_names_a_conflict_and_prints_one_section(tmp_path, capsys):
    file = tmp_path / "guards.yaml"
    file.write_text(yaml.safe_dump_all([guard(space, "llama", model={"names": ["m"]}) for space in "ab"]))
    assert main(["render", "-f", str(file), "--only", "policies", "-o", "json"]) == 0
    printed = capsys.readouterr()
    assert list(json.loads(printed.out)) == ["policies"]
    assert 'b/llama: The model name "m" on any host is already claimed by the guard a/llama.' in printed.err


def test_render_has_the_route_to_a_fallback(tmp_path, capsys):
    file = tmp_path / "guards.yaml"
    file.write_text(yaml.safe_dump_all([guard("a", "small", fallback={"guard": "big"}), guard("a", "big")]))
    assert main(["render", "-f", str(file), "--upstream", "192.0.2.1:8000", "--only", "routes"]) == 0
    assert "name: fallback/a/small" in capsys.readouterr().out


def rendered(document, tmp_path, capsys):
    (file := tmp_path / "guard.yaml").write_text(yaml.safe_dump(document))
    assert main(["render", "-f", str(file), "--upstream", "192.0.2.1:8000", "-o", "json"]) == 0
    printed = capsys.readouterr()
    return json.loads(printed.out), printed.err


@pytest.mark.parametrize(
    ("tls", "name", "authorities"),
    [
        ({}, "llama.a.svc", "<the system's authorities>"),
        ({"caSecretRef": {"name": "ca"}, "serverName": "my.engine"}, "my.engine", "<ca.crt in the Secret ca>"),
    ],
)
def test_render_shows_tls_to_the_replicas(tls, name, authorities, tmp_path, capsys):
    document = guard("a", "llama", backend={"service": {"name": "llama", "port": 8000}, "tls": tls})
    config, _ = rendered(document, tmp_path, capsys)
    (context,) = [one["transport_socket"]["typed_config"] for one in config["clusters"] if one["name"] == "a/llama"]
    trusted = context["common_tls_context"]["validation_context"]["trusted_ca"]
    assert (context["sni"], trusted) == (name, {"inline_string": authorities})
    assert "attempt-tls" in json.dumps(config["endpoints"])


def test_render_shows_a_pools_picker_and_says_what_it_assumed(tmp_path, capsys):
    document = guard("a", "llama") | {"spec": {"backend": {"inferencePool": {"name": "pool"}}}}
    config, remarks = rendered(document, tmp_path, capsys)
    for section in ("clusters", "endpoints", "routes"):
        assert '"picker/a/llama"' in json.dumps(config[section])
    assert "<the picker's Pod>" in json.dumps(config["endpoints"])
    assert "a/llama: No InferencePool is read, so its picker is a placeholder" in remarks


@pytest.mark.parametrize(
    ("backend", "is_idle"), [({"service": {"name": "s", "port": 80}}, True), ({"inferencePool": {"name": "p"}}, False)]
)
def test_render_notes_a_pickers_settings_where_there_is_none(backend, is_idle, tmp_path, capsys):
    spec = {"backend": backend | {"pickerTls": {}}, "responses": {"pickerTimeout": "7s"}}
    _, remarks = rendered(guard("a", "llama") | {"spec": spec}, tmp_path, capsys)
    for name in ("backend.pickerTls", "responses.pickerTimeout"):
        assert (f"a/llama: {name} has no effect" in remarks) is is_idle


@pytest.mark.parametrize(("engine", "is_idle"), [("Ollama", True), ("vLLM", False)])
def test_render_notes_a_setting_that_can_have_no_effect(engine, is_idle, tmp_path, capsys):
    _, remarks = rendered(guard("a", "llama", model={"engine": engine}, responses={"resume": True}), tmp_path, capsys)
    assert ("a/llama: responses.resume has no effect" in remarks) is is_idle


def test_render_prints_the_snippet_for_an_envoy_configured_by_hand(tmp_path, capsys):
    (file := tmp_path / "guard.yaml").write_text(yaml.safe_dump(guard("a", "llama", failurePolicy="FailClosed")))
    assert main(["render", "-f", str(file), "--snippet"]) == 0
    plan = Plan(Policy(name="a/llama", fail_closed=True))
    expected = envoy_snippet(plan, Address("inferenceguard-processor.inferenceguard.svc", 9003))
    assert yaml.safe_load(capsys.readouterr().out) == {"a/llama": expected}


def test_a_snippet_does_not_guess_the_namespace(tmp_path, capsys):
    (file := tmp_path / "guard.yaml").write_text(yaml.safe_dump(guard("a", "llama") | {"metadata": {"name": "llama"}}))
    assert main(["render", "-f", str(file), "--snippet"]) != 0
    assert "Set metadata.namespace" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([guard("a", "llama")] * 2, "holds a/llama twice"),
        ([guard("a", "llama") | {"status": {"claims": 3}}], "status of a/llama"),
        ([guard("a", "llama", hostname=[])], "did you mean hostnames?"),
        ([guard("a", "llama", hostnames=["a"], targetRefs=[{"name": "a"}])], "targetRefs or hostnames, not both"),
    ],
)
def test_render_refuses_a_bad_file(documents, message, tmp_path, capsys):
    (file := tmp_path / "guards.yaml").write_text(yaml.safe_dump_all(documents))
    assert main(["render", "-f", str(file)]) == 1
    assert message in capsys.readouterr().err
