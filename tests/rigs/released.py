"""The released version, which the checkout must be able to take over from."""

from pathlib import Path

from rigs.cache import cached
from rigs.processes import output_of

COMMIT = "1417918"
_REPOSITORY = Path(__file__).resolve().parents[2]


def released_source() -> Path:
    """The release's files, from git. A shallow clone needs `git fetch --unshallow` first."""

    def unpack(folder: Path) -> None:
        archive = folder / "source.tar"
        output_of(["git", "-C", _REPOSITORY, "archive", "--output", archive, COMMIT])
        output_of(["tar", "--extract", "--file", archive, "--directory", folder])
        archive.unlink()

    return cached(f"released-{COMMIT}", unpack)
