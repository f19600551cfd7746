"""Requests and answers in the wire form of each API that generates text. Standard library only."""

import json
from dataclasses import dataclass, field

SSE, LINES, JSON = "text/event-stream", "application/jsonlines", "application/json"
DONE = b"data: [DONE]\n\n"
_ENVELOPE = {"id": "c1", "created": 1, "model": "demo"}


@dataclass
class Said:
    """An answer in no API's form. Texts are lists of tokens. With no `finish`, a stream just ends."""

    text: list = field(default_factory=list)
    finish: str | None = "stop"
    reasoning: list = field(default_factory=list)
    arguments: list | None = None
    """Of a call to the tool `tide_table`."""
    prompt_tokens: int | None = None
    spent: int | None = None

    @property
    def tokens(self):
        return len(self.text) + len(self.reasoning) + len(self.arguments or []) if self.spent is None else self.spent


def sse(payload, name=None):
    return (f"event: {name}\n" if name else "").encode() + b"data: " + line(payload) + b"\n"


def line(payload):
    return json.dumps(payload, ensure_ascii=False).encode() + b"\n"


def _each(tokens, make):
    """One event a token. The event around the token is encoded once, since benchmarks make millions."""
    if not tokens:
        return []
    before, _, after = make("<token>").partition(b'"<token>"')
    return [before + json.encoder.encode_basestring(token).encode() + after for token in tokens]


def _user(prompt):
    return [{"role": "user", "content": prompt}]


class Chat:
    path, stream_type, tail = "/v1/chat/completions", SSE, (DONE,)
    frame = staticmethod(sse)

    def request(self, prompt, max_tokens):
        return {"messages": _user(prompt), "max_tokens": max_tokens}

    def tools(self, required):
        tool = {"type": "function", "function": {"name": "tide_table", "parameters": {"type": "object"}}}
        return {"tools": [tool], "tool_choice": "required" if required else "auto"}

    def json_output(self):
        return {"response_format": {"type": "json_object"}}

    def whole(self, said):
        message = {"role": "assistant", "content": "".join(said.text), "reasoning": "".join(said.reasoning) or None}
        if said.arguments is not None:
            message["tool_calls"] = [self._call(name="tide_table", arguments="".join(said.arguments))]
        return self._body({"message": message}, said.finish) | self._usage(said)

    def stream(self, said):
        events = [self._chunk({"role": "assistant", "content": ""})]
        events += _each(said.reasoning, lambda token: self._chunk({"reasoning_content": token}))
        events += _each(said.text, lambda token: self._chunk({"content": token}))
        if said.arguments is not None:
            events.append(self._chunk({"tool_calls": [self._call(name="tide_table")]}))
            events += _each(said.arguments, lambda token: self._chunk({"tool_calls": [self._call(arguments=token)]}))
        return events + self._ending(said, {"delta": {}})

    def _ending(self, said, choice):
        last = [self._body(choice, said.finish), _ENVELOPE | {"choices": []} | self._usage(said)]
        return [*map(self.frame, last), *self.tail] if said.finish else []

    def _chunk(self, delta):
        return self.frame(self._body({"delta": delta}, None))

    def _body(self, choice, finish):
        return _ENVELOPE | {"choices": [{"index": 0, **choice, "logprobs": None, "finish_reason": finish}]}

    def _call(self, **function):
        return {"index": 0, "id": "call_1", "type": "function", "function": function}

    def _usage(self, said):
        return {"usage": {"prompt_tokens": said.prompt_tokens, "completion_tokens": said.tokens}}


class DjlChat(Chat):
    path, stream_type, tail = "/invocations", LINES, ()
    frame = staticmethod(line)


class Completions(Chat):
    path = "/v1/completions"

    def request(self, prompt, max_tokens):
        return {"prompt": prompt, "max_tokens": max_tokens}

    def whole(self, said):
        return self._body({"text": "".join(said.text)}, said.finish) | self._usage(said)

    def stream(self, said):
        return _each(said.text, lambda token: sse(self._body({"text": token}, None))) + self._ending(said, {"text": ""})


class Responses:
    path, stream_type = "/v1/responses", SSE

    def request(self, prompt, max_tokens):
        return {"input": prompt, "max_output_tokens": max_tokens}

    def tools(self, required):
        return {
            "tools": [{"type": "function", "name": "tide_table"}],
            "tool_choice": "required" if required else "auto",
        }

    def json_output(self):
        return {"text": {"format": {"type": "json_object"}}}

    def whole(self, said):
        output = [
            {"type": kind, "content": [{"type": part, "text": "".join(tokens)}]}
            for kind, part, tokens in (
                ("reasoning", "reasoning_text", said.reasoning),
                ("message", "output_text", said.text),
            )
            if tokens
        ]
        if said.arguments is not None:
            output.append({"type": "function_call", "name": "tide_table", "arguments": "".join(said.arguments)})
        status = {"length": "incomplete", "abort": "cancelled"}.get(said.finish, "completed")
        usage = {"input_tokens": said.prompt_tokens, "output_tokens": said.tokens}
        return {"id": "r1", "object": "response", "status": status, "error": None, "output": output, "usage": usage}

    def stream(self, said):
        events = [self._event("created", response={"id": "r1", "status": "in_progress", "output": []})]
        events += _each(said.reasoning, lambda token: self._event("reasoning_text.delta", delta=token))
        events += _each(said.text, lambda token: self._event("output_text.delta", delta=token))
        if said.arguments is not None:
            events.append(self._event("output_item.added", item={"type": "function_call", "name": "tide_table"}))
            events += _each(said.arguments, lambda token: self._event("function_call_arguments.delta", delta=token))
        last = "incomplete" if said.finish == "length" else "completed"
        return events + ([self._event(last, response=self.whole(said))] if said.finish else [])

    def _event(self, kind, **fields):
        return sse({"type": f"response.{kind}", "output_index": 0, **fields}, f"response.{kind}")


class Messages:
    path, stream_type = "/v1/messages", SSE
    _STOPS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
    _CALL = {"type": "tool_use", "id": "tu_1", "name": "tide_table", "input": {}}

    def request(self, prompt, max_tokens):
        return {"messages": _user(prompt), "max_tokens": max_tokens}

    def tools(self, required):
        tool = {"name": "tide_table", "input_schema": {"type": "object"}}
        return {"tools": [tool], "tool_choice": {"type": "any" if required else "auto"}}

    def json_output(self):
        return {"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}}

    def whole(self, said):
        content = [{"type": kind, kind: "".join(tokens)} for kind, tokens in self._blocks(said)]
        content += (
            [] if said.arguments is None else [self._CALL | {"input": json.loads("".join(said.arguments) or "{}")}]
        )
        usage = {"input_tokens": said.prompt_tokens, "output_tokens": said.tokens}
        return {"type": "message", "content": content, "stop_reason": self._STOPS.get(said.finish), "usage": usage}

    def stream(self, said):
        events = [self._event("message_start", message=self.whole(Said(finish=None, prompt_tokens=said.prompt_tokens)))]
        blocks = [({"type": kind, kind: ""}, f"{kind}_delta", kind, tokens) for kind, tokens in self._blocks(said)]
        blocks += [] if said.arguments is None else [(self._CALL, "input_json_delta", "partial_json", said.arguments)]
        for index, block in enumerate(blocks):
            events += self._block(index, *block)
        stop = {"delta": {"stop_reason": self._STOPS.get(said.finish)}, "usage": {"output_tokens": said.tokens}}
        return events + ([self._event("message_delta", **stop), self._event("message_stop")] if said.finish else [])

    def _blocks(self, said):
        return [(kind, tokens) for kind, tokens in (("thinking", said.reasoning), ("text", said.text)) if tokens]

    def _block(self, index, start, kind, key, tokens):
        return [
            self._event("content_block_start", index=index, content_block=start),
            *_each(tokens, lambda one: self._event("content_block_delta", index=index, delta={"type": kind, key: one})),
            self._event("content_block_stop", index=index),
        ]

    def _event(self, kind, **fields):
        return sse({"type": kind, **fields}, kind)


class Ollama:
    path, stream_type = "/api/chat", "application/x-ndjson"

    def request(self, prompt, max_tokens):
        return {"messages": _user(prompt), "options": {"num_predict": max_tokens}}

    def whole(self, said):
        message = {"role": "assistant", "content": "".join(said.text), "thinking": "".join(said.reasoning)}
        return {"message": message, "done": True, "done_reason": said.finish, "eval_count": said.tokens}

    def stream(self, said):
        events = _each(said.reasoning, lambda token: line({"message": {"thinking": token}, "done": False}))
        events += _each(
            said.text, lambda token: line({"message": {"role": "assistant", "content": token}, "done": False})
        )
        return events + ([line(self.whole(Said(finish=said.finish, spent=said.tokens)))] if said.finish else [])


class SGLang:
    """Started with incremental output."""

    path, stream_type = "/generate", SSE

    def request(self, prompt, max_tokens):
        return {"text": prompt, "sampling_params": {"max_new_tokens": max_tokens}}

    def whole(self, said):
        return self._body("".join(said.text), said.tokens, {"type": said.finish}, [7] * said.tokens)

    def stream(self, said):
        events = [sse(self._body(token, count, None, [7])) for count, token in enumerate(said.text, 1)]
        return events + ([sse(self._body("", said.tokens, {"type": said.finish}, [])), DONE] if said.finish else [])

    def _body(self, text, count, finish, ids):
        return {"text": text, "output_ids": ids, "meta_info": {"completion_tokens": count, "finish_reason": finish}}


class Tgi:
    path, stream_type = "/generate_stream", SSE
    frame = staticmethod(sse)

    def request(self, prompt, max_tokens):
        return {"inputs": prompt, "parameters": {"max_new_tokens": max_tokens}}

    def whole(self, said):
        details = {"finish_reason": said.finish.replace("stop", "eos_token"), "generated_tokens": said.tokens}
        return {"generated_text": "".join(said.text), "details": details}

    def stream(self, said):
        events = _each(said.text, lambda token: self.frame({"token": {"id": 7, "text": token}, "generated_text": None}))
        end = {"token": {"id": 2, "text": "</s>", "special": True}}
        return events + ([self.frame(end | self.whole(said))] if said.finish else [])


class Djl(Tgi):
    path, stream_type = "/invocations", LINES
    frame = staticmethod(line)


WITH_TOOLS = {"chat": Chat(), "djl-chat": DjlChat(), "responses": Responses(), "messages": Messages()}
WITH_REASONING = WITH_TOOLS | {"ollama": Ollama()}
APIS = WITH_REASONING | {"completions": Completions(), "sglang": SGLang(), "tgi": Tgi(), "djl": Djl()}
