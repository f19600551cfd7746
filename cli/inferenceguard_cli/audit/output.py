"""An audit's report, for a person and for a program."""

import json
from collections.abc import Iterator

import yaml

from inferenceguard_cli import larger_chunks
from inferenceguard_cli.audit import remedies
from inferenceguard_cli.audit.report import AuditReport, Check, CheckResult
from inferenceguard_cli.audit.server import Server
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.contract.policy.model import Engine

_NO_TOKENIZER = "# Add spec.model.tokenizer, the model's hub id. Without it, prompts that are too long may pass."


def as_table(report: AuditReport) -> str:
    return "\n".join(_lines(report))


def as_json(report: AuditReport) -> str:
    checks, servers = list(map(_check, report.checks)), list(map(_server, report.servers))
    return json.dumps({"checks": checks, "servers": servers, "guard": remedies.guard(report)}, indent=2)


def _lines(report: AuditReport) -> Iterator[str]:
    for server in report.servers:
        model = server.model
        engine = (
            None if model.engine is Engine.GENERIC else " ".join(filter(None, (model.engine, model.engine_version)))
        )
        about = filter(None, (engine, *model.names[:1], f"{server.spent_tokens:,} tokens spent"))
        yield f"\n{server.url} ({', '.join(about)})"
        for check in (check for check in report.checks if check.server is server):
            result = check.result.upper() if check.result is CheckResult.FAILED else check.result
            yield f"  {check.name:<12} {result:<8} {check.detail}"
        if advice := larger_chunks.advice(model.engine, model.engine_version):
            yield f"  {advice}"
    for check in report.failures:
        yield f"\nTo see {check.name} fail:\n  {remedies.curl(check)}\nTo mend it:\n  {remedies.fix(check)}"
    if report.failures:
        yield "\nThis guard is for what was found. Give it your Service's name and apply it, or pass it to `run -f`:\n"
        yield yaml.safe_dump(remedies.guard(report), sort_keys=False, default_flow_style=None).rstrip()
        if remedies.lacks_tokenizer(report):
            yield _NO_TOKENIZER
    elif report.is_partial:
        yield "\nThe audit is incomplete, because a server did not answer a plain chat request."
    else:
        skipped = ", ".join(dict.fromkeys(check.name for check in report.checks if check.result is CheckResult.SKIPPED))
        yield "\nNo silent failure was found." + (f" These checks were skipped: {skipped}." if skipped else "")


def _check(check: Check) -> Json:
    found: Json = {"name": check.name, "result": check.result, "url": check.server.url, "detail": check.detail}
    if check.evidence:
        found |= {"code": check.evidence.code, "curl": remedies.curl(check), "fix": remedies.fix(check)}
    return found


def _server(server: Server) -> Json:
    return {
        "url": server.url,
        "engine": server.model.engine,
        "model": next(iter(server.model.names), None),
        "advertised_window_tokens": server.model.context_length,
        "found_window_tokens": server.window,
        "spent_tokens": server.spent_tokens,
        "advice": larger_chunks.advice(server.model.engine, server.model.engine_version),
    }
