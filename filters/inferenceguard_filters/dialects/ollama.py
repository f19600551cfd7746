"""Ollama's `/api/chat`, `/api/generate` and `/api/embed`. Its other routes manage models, and are not routed."""

from inferenceguard_filters.contract.errors import Fault
from inferenceguard_filters.contract.jsontext import Json, as_count, as_list, as_object, as_objects, as_text
from inferenceguard_filters.dialects import expectations
from inferenceguard_filters.dialects.answer import Answer
from inferenceguard_filters.dialects.base import Dialect, UnreadableError, error_text, read_finish, read_prompts
from inferenceguard_filters.dialects.choices import arguments_text
from inferenceguard_filters.dialects.embeddings import are_unrelated
from inferenceguard_filters.dialects.facts import Expects
from inferenceguard_filters.dialects.request import Chat, Request, Text, limits_in
from inferenceguard_filters.dialects.update import Delta, Finish, ToolCall, Update, Usage


class Ollama(Dialect):
    name = "ollama"
    path = "/api/(chat|generate)"

    def read_request(self, body: Json) -> Request:
        options = as_object(body.get("options"))
        messages = as_list(body.get("messages")) or [
            {"role": role, "content": body[key]}
            for role, key in (("system", "system"), ("user", "prompt"))
            if body.get(key)
        ]
        if not messages:  # Such a request loads or unloads a model.
            raise UnreadableError
        chat = options | {"messages": messages, "tools": body.get("tools")}
        chat["response_format"] = {"type": "json_object", "schema": body["format"]} if body.get("format") else None
        expects = expectations.of_chat(chat, stream=body.get("stream") is not False)
        if body.get("raw") or body.get("suffix"):
            expects = expects.model_copy(update={"may_be_empty": True})
        extras = ("images", "suffix", "context", "template", "think")
        complete = not any(body.get(key) for key in extras)
        raw = Text(as_text(body.get("prompt")), complete=complete)
        return Request(
            (raw if body.get("raw") else Chat(chat, self.name, complete),),
            limits=limits_in(body, "num_predict", under="options"),
            truncates=body.get("truncate") is True,
            own_window=as_count(options.get("num_ctx")),
            expects=expects,
        )

    def read_output(self, event: Json, so_far: Answer) -> Update | None:
        if "done" not in event:
            return None
        message, done = as_object(event.get("message")), event["done"] is True
        known = len(so_far.choices[0].calls) if so_far.choices else 0
        functions = [as_object(call.get("function")) for call in as_objects(message.get("tool_calls"))]
        delta = Delta(
            text=as_text(message.get("content") or event.get("response")),
            reasoning=as_text(message.get("thinking") or event.get("thinking")),
            tool_calls=[
                ToolCall(index, as_text(function.get("name")), arguments_text(function.get("arguments")))
                for index, function in enumerate(functions, known)
            ],
            other=bool(message.get("images") or event.get("image")),
        )
        if done:
            delta.finish = read_finish(event.get("done_reason") or "stop")
        elif not so_far.streamed:
            delta.finish = Finish.ABORTED
        usage = Usage(as_count(event.get("prompt_eval_count")) or None, as_count(event.get("eval_count")))
        return Update([delta], usage if done else None, last=done)

    def error_body(self, fault: Fault, request_id: str = "") -> Json:
        return {"error": error_text(fault, request_id), "code": fault.code}


class OllamaEmbed(Ollama):
    name = "ollama_embed"
    path = "/api/(embed|embeddings)"

    def read_request(self, body: Json) -> Request:
        prompts = read_prompts(body.get("input") or body.get("prompt"))
        return Request(
            prompts,
            generates=False,
            truncates=body.get("truncate") is not False,
            own_window=as_count(as_object(body.get("options")).get("num_ctx")),
            expects=Expects(min_vectors=len(prompts), unrelated_inputs=are_unrelated(prompts)),
        )

    def read_output(self, event: Json, so_far: Answer) -> Update | None:
        if "embedding" in event:
            return Update(vectors=[event["embedding"]])
        return Update(vectors=as_list(event["embeddings"])) if "embeddings" in event else None
