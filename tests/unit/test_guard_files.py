import json

import pytest
import yaml

from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.spec import files

GUARD = """\
apiVersion: inferenceguard.io/v1alpha1
kind: InferenceGuard
metadata: {name: llama, labels: {team: a}}
spec:
  backend: {service: {name: llama, port: 8000}}
  model:
    contextLength: 4096
"""
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(GUARD.encode("utf-8-sig"), id="bom"),
        pytest.param(b"kind: Service\n---\n" + GUARD.encode("utf-8-sig"), id="bom-of-a-joined-file"),
        pytest.param(GUARD.encode("utf-16"), id="utf-16"),
        pytest.param(GUARD.replace("\n", "\r\n").encode(), id="crlf"),
        pytest.param(f"---\nkind: Service\n---\n{GUARD}---\n# end\n".encode(), id="several-documents"),
        pytest.param(json.dumps(yaml.safe_load(GUARD), indent="\t").encode(), id="json-with-tabs"),
        pytest.param(json.dumps({"kind": "List", "items": [yaml.safe_load(GUARD)]}).encode(), id="kubectl-list"),
        pytest.param(f"{GUARD}  budget:\nstatus: {{conditions: []}}\n".encode(), id="empty-section-and-status"),
    ],
)
def test_a_file_as_people_save_it(content):
    (guard,) = files.parse_guards(content, "guard.yaml")
    assert (guard.key, guard.spec.model.context_length) == ("default/llama", 4096)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GUARD.replace("contextLength", "contextLenght"), "did you mean contextLength?"),
        (GUARD.replace("port: 8000", "prot: 8000"), "spec.backend.service.prot is not a field: did you mean port?"),
        (GUARD.replace("4096", "4k"), "spec.model.contextLength: should be a valid integer"),
        (GUARD + "  mode: enforce\n", "should be 'Enforce' or 'Observe'"),
        (GUARD + "  model: {}\n", "line 8: model is set twice"),
        (GUARD + "  responses: {timeout: 5 min}\n", "must be a duration such as"),
        (GUARD.replace("port: 8000}", "port: 8000}, extraPaths: [tokenize]"), "must be a path that starts with /"),
        (GUARD + "  responses: {idleTimeout: 30}\n", "needs its unit, such as 30s"),
        (GUARD + "  responses: {checks: {token_loop: Off}}\n", 'checks.token_loop: put "Off" in quotes'),
        (GUARD + "  health: {agreement: Off}\n", 'spec.health.agreement: put "Off" in quotes'),
        (GUARD + "  mode: Off\n", "should be 'Enforce' or 'Observe'"),
        (GUARD + "    names: [no]\n", "spec.model.names[0] must be text. Put it in quotes"),
        (GUARD + "  responses: {checks: {loop: Observe}}\n", "'loop' is not a check"),
        (GUARD + "\tmode: Observe\n", "not valid YAML: line 8"),
        *((f"kind: !!{tagged}", "does not fit its !!tag") for tagged in ("timestamp soon", "bool maybe", 'int ""')),
        (GUARD + "  budget: {maxOutputTokens: 8}\n", "spec.budget: minOutputTokens (16 unless set) must not be above"),
        ("kind: Service\n", "holds no document with `kind: InferenceGuard`"),
        ("[" * 10_000, "more than 64 levels deep"),
        (BOMB, "more than 200000 values"),
        ("a: &a [*a]", "more than 200000 values"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_refused_with_the_cause(text, message):
    with pytest.raises(UserError, match=r"^guard\.yaml") as raised:
        files.parse_guards(text.encode(), "guard.yaml")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (GUARD.replace("llama", "coder") + "  mdoe: Observe\n", "document 3, guard 'coder': spec.mdoe is not a field"),
        (GUARD.replace("InferenceGuard", "Guard"), "document 3, guard 'llama': kind: should be 'InferenceGuard'"),
        (GUARD.replace("name: llama, labels", "labels"), "document 3: metadata.name is required"),
        (GUARD.replace("{name: llama, labels: {team: a}}", "llama"), "document 3: metadata must be a mapping"),
    ],
    ids=["field", "kind", "no-name", "no-metadata"],
)
def test_among_several_guards_the_bad_one_is_named(bad, message):
    with pytest.raises(UserError) as raised:
        files.parse_guards(f"---\n{GUARD}---\nkind: Service\n---\n{bad}---\n{GUARD}".encode(), "guards.yaml")
    assert str(raised.value).startswith(f"guards.yaml: {message}")


def test_a_file_over_the_size_limit_is_refused(tmp_path):
    (tmp_path / "big").write_bytes(b"#" * (files.MAX_FILE_BYTES + 1))
    with pytest.raises(UserError, match="larger than 4 MiB"):
        files.read_guards(tmp_path / "big")
