"""Turns the two searches into the checks `window`, `overflow` and `truncation`."""

from inferenceguard_cli.audit.limits import FILLER, Search
from inferenceguard_cli.audit.reply import Reply, ReplyKind
from inferenceguard_cli.audit.report import Check, Name
from inferenceguard_cli.audit.server import Server

_CLOSE_ENOUGH = 0.9
"""Engines keep a few tokens for themselves, and some count a prompt in words."""


def checks(server: Server, output: Search, prompt: Search) -> list[Check]:
    server.window = min(filter(None, (output.window, prompt.window)), default=None)
    return [_window(server, output, prompt), _overflow(server, output, prompt), _truncation(server, prompt)]


def _window(server: Server, output: Search, prompt: Search) -> Check:
    advertised, real = server.model.context_length, server.window
    claim = f"It advertises {advertised:,} tokens" if advertised else "It advertises no window"
    if real is None:
        longest = prompt.tried.get(prompt.largest_served)
        size = (longest.answer.usage.prompt_tokens if longest else None) or prompt.largest_served
        detail = f"{claim}, and served a prompt of {size:,}."
        if advertised and prompt.largest_served >= advertised * _CLOSE_ENOUGH**2:
            return Check.passed(Name.WINDOW, server, detail)
        return Check.skipped(Name.WINDOW, server, f"{detail if size else claim + '.'} {_why_not(prompt)}".strip())
    search = output if real == output.window else prompt
    detail = f"{claim}, and the search found {'' if search is output else 'about '}{real:,}."
    beyond = next(iter(search.over.values()))
    if advertised and real < advertised * _CLOSE_ENOUGH and beyond.kind is not ReplyKind.REFUSED:
        return Check.failed(Name.WINDOW, server, f"{detail} Requests in between fail silently.", beyond)
    return Check.passed(Name.WINDOW, server, detail)


def _overflow(server: Server, output: Search, prompt: Search) -> Check:
    over = [(_limit_in(reply), reply) for reply in (*output.over.values(), *output.others)]
    over += [(f"A prompt of {size:,} tokens", reply) for size, reply in prompt.over.items()]
    for subject, reply in over:
        if reply.silent:
            return Check.unserved(Name.OVERFLOW, server, subject, reply)
    for subject, reply in over:
        if reply.kind is ReplyKind.REFUSED:
            return Check.passed(Name.OVERFLOW, server, f"{subject} gave {reply.summary}.")
    if len(output.tried) > 1 and not output.why_not:
        return Check.passed(Name.OVERFLOW, server, f"max_tokens {output.largest_served:,} still got an answer.")
    return Check.skipped(Name.OVERFLOW, server, _why_not(output))


def _truncation(server: Server, prompt: Search) -> Check:
    for size, reply in reversed(prompt.over.items()):
        if reply.kind is ReplyKind.CUT:
            return Check.failed(Name.TRUNCATION, server, f"A prompt of {size:,} tokens gave {reply.summary}.", reply)
    if prompt.over:
        size = max(prompt.over)
        return Check.passed(Name.TRUNCATION, server, f"A prompt of {size:,} tokens was not cut to fit.")
    detail = _why_not(prompt) or f"A prompt of {prompt.largest_served:,} tokens was served, with no sign of a cut."
    return Check.skipped(Name.TRUNCATION, server, detail)


def _limit_in(reply: Reply) -> str:
    is_longer = reply.request["messages"][0]["content"].startswith(FILLER)
    return f"max_tokens {reply.request['max_tokens']:,}{' after a longer prompt' * is_longer}"


def _why_not(search: Search) -> str:
    return f"{search.why_not}." if search.why_not else ""
