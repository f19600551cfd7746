"""`inferenceguard audit`: a one-off search of model servers for silent failures.

A false alarm is worse than a miss. So a check fails only if the server answered a plain question soundly, and then
answered 200 with something unusable, twice, when one thing was changed. What a weak model could explain is skipped.
"""

from collections.abc import Callable, Sequence

from inferenceguard_cli.audit import agreement, answers, cache, limits, window
from inferenceguard_cli.audit.report import AuditReport, Check, CheckResult, Name
from inferenceguard_cli.audit.server import AuditOptions, Server
from inferenceguard_cli.upstreams import Url
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.health.cache_canary import AT_ONCE

Progress = Callable[[str], None]


async def audit(urls: Sequence[Url], options: AuditOptions, progress: Progress) -> AuditReport:
    servers = [await Server.discover(url, options) for url in urls]
    if all(server.unreachable for server in servers):
        raise UserError(servers[0].unreachable)
    progress(
        f"Sending up to {AT_ONCE} requests at a time, for at most about {options.budget_tokens:,} tokens a server."
    )
    checks = [check for server in servers for check in await _audit_one(server, progress)]
    if len(servers) > 1:
        progress("Comparing the servers")
        checks += await agreement.check(servers)
    return AuditReport(servers, checks)


async def _audit_one(server: Server, progress: Progress) -> list[Check]:
    def step(doing: str) -> None:
        progress(f"{server.url}: {doing} ({server.spent_tokens:,} tokens so far)")

    step("asking a plain question")
    if server.unreachable:
        first = Check.skipped(Name.ANSWER, server, server.unreachable)
    else:
        first = await answers.check_answer(server)
    if first.result is not CheckResult.PASSED:
        rest = (name for name in Name if name not in (Name.ANSWER, Name.AGREEMENT))
        return [first, *(Check.skipped(name, server, "It needs a sound plain answer.") for name in rest)]
    await server.rediscover()
    step("trying a stream, tools and a JSON schema")
    checks = [
        first,
        *[await check(server) for check in (answers.check_stream, answers.check_tools, answers.check_json)],
    ]
    step("searching for the largest max_tokens")
    output = await limits.search_output(server)
    step("searching for the longest prompt")
    prompt = await limits.search_prompt(server, output.window or server.model.context_length)
    checks += window.checks(server, output, prompt)
    step("asking for codes from its cache")
    return [*checks, await cache.check(server)]
