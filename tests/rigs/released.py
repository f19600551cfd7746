"""The released versions, which the checkout must be able to take over from."""

from pathlib import Path
from typing import NamedTuple

import yaml

from rigs.cache import cached
from rigs.processes import CommandFailed, output_of

_REPOSITORY = Path(__file__).resolve().parents[2]


class Release(NamedTuple):
    commit: str
    tree: str
    """That commit's files. Unlike the commit's id, this one outlasts a rebase or a change of authors and messages."""

    @property
    def image(self) -> str:
        return f"inferenceguard-{self.commit}:test"


FIRST = Release("1417918", "3105aa62f0ffe1ea4a2a07860f61c28e0b1aa6e5")
LATEST = Release("5df9f10", "e32517ffb8b7f3cb932828b4714b3670882a0947")


class NoRelease(Exception):
    pass


def released_source(release: Release) -> Path:
    """The release's files, from git."""

    def unpack(folder: Path) -> None:
        archive = folder / "source.tar"
        try:
            output_of(["git", "-C", _REPOSITORY, "archive", "--output", archive, release.tree])
        except (CommandFailed, FileNotFoundError) as error:
            raise NoRelease(
                f"This test needs the released commit {release.commit} (tree {release.tree}), and this checkout lacks "
                f"it. Use a git clone, and if it is shallow, run `git fetch --unshallow`. {error}"
            ) from None
        output_of(["tar", "--extract", "--file", archive, "--directory", folder])
        archive.unlink()

    return cached(f"released-{release.commit}", unpack)


def spec_and_status_schema(source: Path):
    (version,) = yaml.safe_load((source / "crds/inferenceguards.inferenceguard.io.yaml").read_text())["spec"][
        "versions"
    ]
    parts = version["schema"]["openAPIV3Schema"]["properties"]
    return {"properties": {name: parts[name] for name in ("spec", "status")}}


def field_paths(schema, definitions=None, path=""):
    """Each field of a JSON schema as `a.b`, and each of its choices as `a.b=Choice`. Lists and maps add no step."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield from (f"{path}={choice}" for choice in schema.get("enum", ()))
    for name, field in schema.get("properties", {}).items():
        yield (inner := f"{path}.{name}".lstrip("."))
        yield from field_paths(field, definitions, inner)
    for member in (schema.get("items"), schema.get("additionalProperties")):
        if isinstance(member, dict):
            yield from field_paths(member, definitions, path)
