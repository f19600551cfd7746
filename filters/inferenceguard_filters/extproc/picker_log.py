"""Logs when a guard's endpoint picker gets into trouble, and when that is over, and not for each request."""

import logging
from enum import StrEnum

_log = logging.getLogger(__name__)


class Trouble(StrEnum):
    DOWN = "The endpoint picker is down or frozen, so requests follow its failure mode."
    SILENT = (
        "The endpoint picker has made no choice within responses.pickerTimeout, so requests follow its failure mode."
    )
    NO_ENDPOINTS = (
        "The endpoint picker knows none of the replicas that it is offered, and refuses requests. "
        "It must know them by the same IP and port as the guard, which under `run` are those of --upstream."
    )


class PickerLog:
    def __init__(self) -> None:
        self._troubles: dict[str, Trouble] = {}

    def note(self, guard: str, trouble: Trouble | None) -> None:
        """None is for a picker that has answered as it should."""
        if trouble is self._troubles.get(guard):
            return
        if trouble:
            self._troubles[guard] = trouble
            _log.warning(trouble.value, extra={"fields": {"guard": guard}})
        else:
            del self._troubles[guard]
            _log.info("The endpoint picker works again.", extra={"fields": {"guard": guard}})
