"""Makes a processor act as if it were filling up, or shedding. benchmarks/faults has the real load."""

import contextlib
from pathlib import Path


class Pressure:
    def __init__(self, folder: Path, wait_seconds: float | None = None) -> None:
        """`wait_seconds` replaces the longest that a token may wait for a chunk."""
        self._folder = folder
        hook = Path(__file__).with_name("under_pressure")
        self.env = {"PYTHONPATH": str(hook), "INFERENCEGUARD_TEST_PRESSURE": str(folder)}
        """For the gateway."""
        if wait_seconds:
            self.env["INFERENCEGUARD_TEST_WAIT_SECONDS"] = str(wait_seconds)

    def filling(self):
        return self._while("filling")

    def shedding(self):
        return self._while("shedding")

    @contextlib.contextmanager
    def _while(self, name):
        (mark := self._folder / name).touch()
        try:
            yield
        finally:
            mark.unlink()
