"""The checks of short requests: a plain question, and then the same server with a stream, tools and a JSON schema."""

import json

from inferenceguard_cli.audit import questions
from inferenceguard_cli.audit.questions import Grade
from inferenceguard_cli.audit.reply import Reply, ReplyKind
from inferenceguard_cli.audit.report import Check, Name
from inferenceguard_cli.audit.server import Server
from inferenceguard_filters.contract.errors import Code
from inferenceguard_filters.dialects.update import Finish

_SMALL_LIMIT_TOKENS = 64
_CITIES = ["Lima", "Oslo", "Paris"]
# No model would choose this key by itself, so only a server that applies the schema gives it.
_SCHEMA = {
    "type": "object",
    "properties": {"seat": {"type": "string", "enum": _CITIES}},
    "required": ["seat"],
    "additionalProperties": False,
}


async def check_answer(server: Server) -> Check:
    question = questions.days(server)
    reply = await server.ask(question.request(server))
    if reply.kind in (ReplyKind.SILENT, ReplyKind.REFUSED) and reply.request["max_tokens"] > _SMALL_LIMIT_TOKENS:
        # The real window may be too small even for this request, and the search will then show that.
        smaller = await server.ask(question.request(server, max_tokens=_SMALL_LIMIT_TOKENS))
        reply = smaller if smaller.served else reply
    if not reply.served:
        return Check.unserved(Name.ANSWER, server, "A plain question", reply)
    server.plain = reply
    if question.grade(reply) is Grade.RIGHT:
        return Check.passed(Name.ANSWER, server, "A plain question got the right answer.")
    return Check.passed(Name.ANSWER, server, f"A plain question got an answer, if not the known one: {reply.excerpt}.")


async def check_stream(server: Server) -> Check:
    assert server.plain
    question, request = questions.days(server), server.plain.request | {"stream": True}
    reply = await server.ask(request)
    if not reply.served:
        return Check.unserved(Name.STREAM, server, "The same question, streamed,", reply)
    if not reply.answer.streamed:
        return Check.skipped(Name.STREAM, server, "The server ignores `stream`, and sends one JSON body.")
    server.streams = True
    if reply.text.strip() == server.plain.text.strip():
        return Check.passed(Name.STREAM, server, "The streamed answer equals the unstreamed one.")
    # Batching and caching change the wording even at temperature 0, so only a change of subject counts.
    if (
        _knows_the_days(server)
        and question.grade(reply) is question.grade(await server.ask(request)) is Grade.OFF_TOPIC
    ):
        return Check.failed(
            Name.STREAM, server, f"Only when streamed, the answer is off topic: {reply.excerpt}.", reply
        )
    return Check.passed(Name.STREAM, server, "The streamed answer is sound, and differs from the unstreamed one.")


async def check_tools(server: Server) -> Check:
    question = questions.weather(server)
    replies = []
    for stream in (False, True) if server.streams else (False,):
        reply = await server.ask(question.request(server, stream=stream))
        if _is_a_fumbled_call(reply):
            return Check.skipped(Name.TOOLS, server, f"The model cannot write a tool call: {reply.excerpt}.")
        if not reply.served:
            return Check.unserved(Name.TOOLS, server, f"A {'streamed ' * stream}request with a tool", reply)
        replies.append(reply)
        if question.grade(reply) is not Grade.RIGHT:
            break
    if question.grade(replies[0]) is Grade.RIGHT:
        return Check.passed(Name.TOOLS, server, "The model called the tool.")
    if question.grade(reply) is Grade.OFF_TOPIC and await _tools_derail_a_known_answer(server, reply):
        return Check.failed(Name.TOOLS, server, f"Given a tool, the model goes off topic: {reply.excerpt}.", reply)
    return Check.skipped(Name.TOOLS, server, "The model did not call the tool, and may be unable to.")


async def check_json(server: Server) -> Check:
    form = {"type": "json_schema", "json_schema": {"name": "capital", "strict": True, "schema": _SCHEMA}}
    messages = [{"role": "user", "content": "What is the capital of France? Answer in JSON."}]
    request = questions.days(server).request(server, messages=messages, response_format=form)
    reply = await server.ask(request)
    if not reply.served:
        return Check.unserved(Name.JSON_SCHEMA, server, "A request with a JSON schema", reply)
    if _breaks_the_schema(reply) and _breaks_the_schema(await server.ask(request)):
        return Check.failed(Name.JSON_SCHEMA, server, f"The schema was accepted and ignored: {reply.excerpt}.", reply)
    if reply.choice.finish is not Finish.STOP or reply.choice.text.blank:
        return Check.skipped(Name.JSON_SCHEMA, server, "The model did not finish its answer.")
    return Check.passed(Name.JSON_SCHEMA, server, "The answer follows the schema.")


def _knows_the_days(server: Server) -> bool:
    return server.plain is not None and questions.days(server).grade(server.plain) is Grade.RIGHT


def _is_a_fumbled_call(reply: Reply) -> bool:
    """A call left in the text is the parser's fault only if the model wrote the right one."""
    left_in_text = reply.code is Code.INVALID_TOOL_CALL and not reply.choice.calls and not reply.choice.text.blank
    return left_in_text and not ("get_weather" in reply.text and "paris" in reply.text.lower())


async def _tools_derail_a_known_answer(server: Server, with_tools: Reply) -> bool:
    """A model that merely cannot call tools still answers a question that needs none."""
    if not _knows_the_days(server):
        return False
    question = questions.days(server)
    reply = await server.ask(question.request(server, tools=with_tools.request["tools"]))
    return question.grade(reply) is Grade.OFF_TOPIC


def _breaks_the_schema(reply: Reply) -> bool:
    if not reply.served or reply.choice.finish is not Finish.STOP or reply.choice.text.blank:
        return False
    try:
        return json.loads(reply.text) not in [{"seat": city} for city in _CITIES]
    except (ValueError, RecursionError):
        return True
