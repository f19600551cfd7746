"""What an audit found."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from inferenceguard_cli.audit.reply import Reply
from inferenceguard_cli.audit.server import Server


class Name(StrEnum):
    ANSWER = "answer"
    STREAM = "stream"
    TOOLS = "tools"
    JSON_SCHEMA = "json_schema"
    WINDOW = "window"
    OVERFLOW = "overflow"
    TRUNCATION = "truncation"
    CACHE = "cache"
    AGREEMENT = "agreement"


class CheckResult(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Check:
    name: Name
    server: Server
    result: CheckResult
    detail: str
    evidence: Reply | None = None
    """The reply that shows a failure."""

    @classmethod
    def passed(cls, name: Name, server: Server, detail: str) -> "Check":
        return cls(name, server, CheckResult.PASSED, detail)

    @classmethod
    def skipped(cls, name: Name, server: Server, detail: str) -> "Check":
        return cls(name, server, CheckResult.SKIPPED, detail)

    @classmethod
    def failed(cls, name: Name, server: Server, detail: str, evidence: Reply) -> "Check":
        return cls(name, server, CheckResult.FAILED, detail, evidence)

    @classmethod
    def unserved(cls, name: Name, server: Server, subject: str, reply: Reply) -> "Check":
        """For a request that got no sound answer. That is a failure only if the server kept quiet about it."""
        detail = f"{subject} gave {reply.summary}."
        return cls.failed(name, server, detail, reply) if reply.silent else cls.skipped(name, server, detail)


@dataclass(frozen=True)
class AuditReport:
    servers: Sequence[Server]
    checks: Sequence[Check]

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.result is CheckResult.FAILED]

    @property
    def is_partial(self) -> bool:
        """Some server gave neither a sound answer nor a silent failure, so nothing is known of it."""
        return any(check.name is Name.ANSWER and check.result is CheckResult.SKIPPED for check in self.checks)
