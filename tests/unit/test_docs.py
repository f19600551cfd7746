"""Every YAML block and command in the docs is checked by whatever would read it, and so is every link. None is run."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from inferenceguard_cli.main import COMMANDS
from inferenceguard_filters.programs.commands import parser_of
from inferenceguard_operator.spec import API_VERSION, KIND, crd
from inferenceguard_operator.spec.files import parse_guards

ROOT = Path(__file__).parents[2]
FOLDERS = ("benchmarks", "charts", "cli", "docs", "examples", "filters", "operator", "scripts", "tests")
PAGES = sorted([*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md"))])
MAX_WORDS = 24_000
UNCOUNTED = ("CHANGELOG.md", "docs/resource.md", "benchmarks/", "tests/data/")
VALUES = json.loads((ROOT / "charts/inferenceguard/values.schema.json").read_text())
SPEC_FIELDS = crd.schema()["properties"]["spec"]["properties"].keys()
BACKEND = {"service": {"name": "llama", "port": 8000}}
_HEREDOC = re.compile(r"<<END\n(.*?)^END$", re.DOTALL | re.MULTILINE)


def blocks(language):
    for page in PAGES:
        text = page.read_text()
        for found in re.finditer(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            yield pytest.param(found[1], id=f"{page.relative_to(ROOT)}:{text.count(chr(10), 0, found.start()) + 1}")


def check_yaml(text):
    """A block may be a whole guard, part of one, or the chart's values. Other projects' objects need only parse."""
    for document in yaml.safe_load_all(text):
        if not isinstance(document, dict):
            continue
        if document.get("kind") == KIND:
            parse_guards(json.dumps(document).encode(), "the block", BACKEND)
        elif "kind" not in document and (spec := document.get("spec", document)).keys() & SPEC_FIELDS:
            if document.keys() <= VALUES["properties"].keys() and isinstance(document.get("quotas"), dict):
                check_values(document, VALUES)
                continue
            guard = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "llama"}, "spec": spec}
            parse_guards(json.dumps(guard).encode(), "the block", BACKEND)
        elif document.keys() & VALUES["properties"].keys():
            check_values(document, VALUES)


def check_values(values, schema):
    if "$ref" in schema:
        schema = VALUES["definitions"][schema["$ref"].rpartition("/")[2]]
    if isinstance(values, dict) and schema.get("additionalProperties") is False:
        for name, value in values.items():
            assert name in schema["properties"], f"the chart has no value {name}"
            check_values(value, schema["properties"][name])


def commands(text):
    for line in _HEREDOC.sub("", text).replace("\\\n", " ").splitlines():
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split, command = True, []
        for word in (*words, ";"):
            if word and set(word) <= set("|&;<>()"):
                yield command
                command = []
            else:
                command.append(word)


def check_command(words):
    if words[:1] == ["inferenceguard"]:
        parser_of(COMMANDS).parse_args(words[1:])
    for word in words:
        if re.fullmatch(r"(benchmarks|charts|crds|examples|scripts|tests)/[\w./-]*", word):
            assert (ROOT / word).exists(), f"there is no {word}"
    if words[:1] == ["helm"]:
        for name in re.findall(r"(?:--set[ =]|,)([\w.]+)=", " ".join(words)):
            values = None
            for key in reversed(name.split(".")):
                values = {key: values}
            check_values(values, VALUES)


def anchors(page):
    """As GitHub makes them."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def check_link(link, page=ROOT / "README.md"):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    assert target.exists(), f"there is no {link}"
    assert not anchor or anchor in anchors(target), f"there is no heading for {link}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        check_link(link, page)


def test_the_pages_that_the_product_names_exist():
    files = [file for folder in FOLDERS for file in (ROOT / folder).rglob("*") if file.is_file()]
    texts = [file.read_text() for file in files if file.suffix in ("", ".lua", ".py", ".tpl", ".txt", ".yaml")]
    links = {link for text in texts for link in re.findall(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", text)}
    assert links
    for link in links:
        check_link(link)


def test_the_manual_stays_short_enough_to_read():
    """Words are counted as `wc -w` counts them, on every hand-written page, in whichever folder it lies."""
    pages = [page for page in PAGES if not str(page.relative_to(ROOT)).startswith(UNCOUNTED)]
    assert sum(len(page.read_text().split()) for page in pages) <= MAX_WORDS


@pytest.mark.parametrize("text", list(blocks("yaml")))
def test_a_yaml_block_is_valid(text):
    check_yaml(text)


@pytest.mark.parametrize("text", list(blocks("sh")))
def test_a_shell_block_parses_and_names_only_what_exists(text):
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)
    for manifest in _HEREDOC.findall(text):
        check_yaml(manifest)
    for words in commands(text):
        check_command(words)


@pytest.mark.parametrize(
    ("check", "mistake", "complaint"),
    [
        (check_yaml, "health: {canaries: [{name: a, request: {prompt: Why?}}]}", "expected ','"),
        (check_yaml, "spec: {budget: {onOverflow: Maybe}}", "onOverflow"),
        (check_yaml, "monitoring: {dashbord: {enabled: true}}", "dashbord"),
        (check_command, ["helm", "install", "--set", "image.repo=x"], "repo"),
        (check_command, ["python3", "scripts/absent"], "absent"),
        (check_command, ["inferenceguard", "check", "--absent"], "2"),
        (check_link, "absent.md", "absent"),
        (check_link, "README.md#absent", "no heading"),
    ],
)
def test_a_mistake_would_be_caught(check, mistake, complaint):
    with pytest.raises(BaseException, match=complaint):
        check(mistake)
