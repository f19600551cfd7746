"""One round of the guard's canary for the KV cache."""

from dataclasses import replace

from inferenceguard_cli.audit.questions import Question
from inferenceguard_cli.audit.reply import Reply
from inferenceguard_cli.audit.report import Check, Name
from inferenceguard_cli.audit.server import Server
from inferenceguard_operator.health.cache_canary import AT_ONCE, CachedPrompts
from inferenceguard_operator.health.canaries import CACHE, Canary
from inferenceguard_operator.health.results import BAD_CACHE, LEAKED, PASSED, UNABLE, Result, Verdict, miss_in


async def check(server: Server) -> Check:
    latest: dict[Result, Reply] = {}
    wrong = Result(Verdict.WRONG)

    async def ask(canary: Canary) -> Result:
        reply = await server.ask(Question(canary, topic="").request(server))
        if reply.served or reply.silent:
            result = {None: PASSED, LEAKED.reason: LEAKED}.get(miss_in(canary, reply.answer), wrong)
        else:
            result = Result(Verdict.INCONCLUSIVE, reply.summary)
        latest[result] = reply
        return result

    model = server.model.model_copy(update={"context_length": server.window or server.model.context_length})
    result = await CachedPrompts().check(replace(server.canary(CACHE), model=model), ask)
    if result == PASSED:
        return Check.passed(Name.CACHE, server, f"Up to {AT_ONCE} prompts at once each got their own code back, twice.")
    if result == LEAKED:
        detail = f"An answer holds a code that only another request had: {latest[LEAKED].excerpt}."
        return Check.failed(Name.CACHE, server, detail, latest[LEAKED])
    if result == BAD_CACHE:
        detail = f"It recalls a code with its cache bypassed, and from its cache says {latest[wrong].excerpt}."
        return Check.failed(Name.CACHE, server, detail, latest[wrong])
    why = "The model does not recall a code from a long prompt" if result == UNABLE else f"It gave {result.reason}"
    return Check.skipped(Name.CACHE, server, f"{why}.")
