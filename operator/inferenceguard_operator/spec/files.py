"""Reads guards from a YAML or JSON file, as people really save it."""

from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.spec import KIND, Guard
from inferenceguard_operator.spec.validation import validate

MAX_FILE_BYTES = 4 << 20
MAX_DEPTH = 64
MAX_VALUES = 200_000
"""With aliases expanded."""


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # YAML parsers let the last of two equal keys win, which silently drops a setting.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Keep only the guards in it.")
    return content


def read_guards(path: Path) -> list[Guard]:
    return parse_guards(read_bytes(path), str(path))


def parse_guards(content: bytes, source: str, default_backend: dict[str, Any] | None = None) -> list[Guard]:
    """Other kinds in the file are passed over, so a manifest may hold the Deployment and the Service too."""
    try:
        documents = {at: _without_nulls(one) for at, one in enumerate(_documents(content), 1) if _is_ours(one)}
        for document in documents.values():
            if default_backend and isinstance(spec := document.setdefault("spec", {}), dict):
                backend = spec.get("backend", {})
                lacks_target = isinstance(backend, dict) and "inferencePool" not in backend
                spec["backend"] = default_backend | backend if lacks_target else backend
        guards = [_one_of_several(at, one) if len(documents) > 1 else validate(one) for at, one in documents.items()]
    except UserError as error:
        raise UserError(f"{source}: {error}") from None
    if not guards:
        raise UserError(f"{source} holds no document with `kind: {KIND}`.")
    return guards


def distinct(guards: list[Guard]) -> list[Guard]:
    if twice := [key for key, count in Counter(guard.key for guard in guards).items() if count > 1]:
        raise UserError(f"The file holds {twice[0]} twice. Rename or remove one.")
    return guards


def _one_of_several(number: int, document: dict[str, Any]) -> Guard:
    try:
        return validate(document)
    except UserError as error:
        name = metadata.get("name") if isinstance(metadata := document.get("metadata"), dict) else None
        named = f", guard {name!r:.70}" if isinstance(name, str) else ""
        raise UserError(f"document {number}{named}: {error}") from None


def _documents(content: bytes) -> list[Any]:
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        text = text.replace("\n\ufeff", "\n")  # Files that were joined may each have begun with a BOM.
        if text.lstrip().startswith("{"):  # JSON may be indented with tabs, which YAML forbids.
            text = text.replace("\t", " ")
        _check_size(text)
        documents = list(yaml.load_all(text, _Loader))
    except UnicodeDecodeError:
        raise UserError("the file is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UserError(f"not valid YAML: {line}{error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"not valid YAML: {str(error).splitlines()[0]}") from None
    except (AttributeError, LookupError, TypeError, ArithmeticError):  # PyYAML's constructors do not check their input.
        raise UserError("not valid YAML: a value does not fit its !!tag. Remove the tag.") from None
    return [item for document in documents for item in _items(document)]


def _check_size(text: str) -> None:
    """Counts on the event stream, so that deep nesting and alias bombs are refused before anything is built."""
    values, sizes = 0, dict[str | None, int]()
    starts: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            starts.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # Until it ends, an alias to it is a cycle.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = starts.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(starts) > MAX_DEPTH or values > MAX_VALUES:
            raise UserError(f"more than {MAX_DEPTH} levels deep, or more than {MAX_VALUES} values. Simplify it.")


def _items(document: Any) -> list[Any]:
    is_list = isinstance(document, dict) and str(document.get("kind")).endswith("List")
    return document["items"] if is_list and isinstance(document.get("items"), list) else [document]


def _is_ours(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    return document.get("kind") == KIND or str(document.get("apiVersion")).startswith("inferenceguard.io/")


def _without_nulls(document: dict[str, Any]) -> dict[str, Any]:
    """Like the API server, reads `budget:` with nothing under it as left out."""
    return {
        key: _without_nulls(value) if isinstance(value, dict) and key != "request" else value
        for key, value in document.items()
        if value is not None
    }
