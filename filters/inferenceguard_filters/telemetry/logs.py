"""One JSON object a line on stderr. Escaping keeps whatever text a field holds on that line."""

import json
import logging
from datetime import UTC, datetime


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            line |= {"message": _without_error_text(record.getMessage(), error), "error": describe_bug(error)}
        return json.dumps(line, default=str)


def _without_error_text(message: str, error: BaseException) -> str:
    """Libraries quote the exception in their own message, and asyncio adds lines that show the task's values."""
    for quoted in filter(None, (repr(error), str(error))):
        message = message.replace(quoted, type(error).__name__)
    return message.partition("\n")[0]


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("inferenceguard_cli", "inferenceguard_filters", "inferenceguard_operator"):
        logging.getLogger(package).setLevel(logging.INFO)


def describe_bug(error: BaseException) -> str:
    """Its type and place. An exception's message may quote a prompt, so that is left out."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f" at {trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else ""
    return type(error).__name__ + place
