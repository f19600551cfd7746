"""Compares replicas of one model. Wording is never compared, since sound replicas differ in it."""

from collections.abc import Sequence

from inferenceguard_cli.audit import questions
from inferenceguard_cli.audit.questions import Grade
from inferenceguard_cli.audit.reply import Reply
from inferenceguard_cli.audit.report import Check, Name
from inferenceguard_cli.audit.server import Server

_QUESTIONS = (questions.days, questions.capital, questions.counting, questions.weather)
_Graded = tuple[Grade, Reply]


async def check(servers: Sequence[Server]) -> list[Check]:
    peers = {server.url: _peers(server, servers) for server in servers}
    graded = {server.url: await _ask_all(server) for server in servers if peers[server.url]}
    return [
        _compare(server, graded[server.url], [graded[peer.url] for peer in peers[server.url]])
        if peers[server.url]
        else Check.skipped(Name.AGREEMENT, server, "It needs two servers that answer, with one model name.")
        for server in servers
    ]


def _peers(server: Server, servers: Sequence[Server]) -> list[Server]:
    same = (other for other in servers if other.plain and other.model.names[:1] == server.model.names[:1])
    return [other for other in same if other is not server] if server.plain else []


async def _ask_all(server: Server) -> list[_Graded]:
    """A grade counts only if a second answer gets it too."""
    graded = []
    for question in (make(server) for make in _QUESTIONS):
        first, second = [await server.ask(question.request(server)) for _ in range(2)]
        grade = question.grade(first)
        graded.append((grade if grade is question.grade(second) else Grade.UNKNOWN, first))
    return graded


def _compare(server: Server, own: list[_Graded], peers: list[list[_Graded]]) -> Check:
    everyone = (own, *peers)
    known = [graded for index, graded in enumerate(own) if any(one[index][0] is Grade.RIGHT for one in everyone)]
    known = [(grade, reply) for grade, reply in known if grade is not Grade.UNKNOWN]
    if not known:
        return Check.skipped(Name.AGREEMENT, server, "No server got a known answer right to compare with.")
    missed = [reply for grade, reply in known if grade is not Grade.RIGHT]
    off_topic = [reply for grade, reply in known if grade is Grade.OFF_TOPIC]
    detail = f"It gets {len(known) - len(missed)} of the {len(known)} known answers that any server gets"
    # A question at the edge of what a model can do may go either way on other hardware.
    if off_topic or len(missed) > 1:
        reply = (off_topic or missed)[0]
        return Check.failed(Name.AGREEMENT, server, f"{detail}, and says {reply.excerpt}.", reply)
    return Check.passed(Name.AGREEMENT, server, f"{detail}.")
