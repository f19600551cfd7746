"""Records the counts that SGLang's own chat code gives for the chat requests of a vLLM recording.

SGLang has no render server, so this calls the two steps that its chat route takes before it needs a GPU. The tokenizer,
model config and template manager are SGLang's own. Only the tokenizer manager, which holds them, is a stand-in.
"""

import argparse
import copy
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import recordings
from material import Json
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.hf_transformers.tokenizer import get_tokenizer
from sglang.srt.parser.template_manager import TemplateManager
from sglang.srt.runtime_context import get_context, get_server_args

SETTINGS = {"tool_call_parser": "hermes"}


def chat_route(template: str) -> OpenAIServingChat:
    manager = SimpleNamespace(
        tokenizer=get_tokenizer(recordings.MODEL),
        processor=None,
        model_config=ModelConfig(recordings.MODEL),
        model_path=recordings.MODEL,
        served_model_name=recordings.MODEL,
        server_args=get_server_args(),
        config_value=lambda name: getattr(get_server_args(), name),
    )
    templates = TemplateManager()
    templates.load_chat_template(manager, recordings.template_file(template), recordings.MODEL)
    return OpenAIServingChat(manager, templates)


def count(route: OpenAIServingChat, body: Json) -> Json:
    try:
        request = ChatCompletionRequest.model_validate({"model": recordings.MODEL} | copy.deepcopy(body))
        if problem := route._validate_request(request):
            return recordings.refusal(400, problem)
        internal, _ = route._convert_to_internal_request(request)
    except ValueError as error:  # SGLang answers these with 400. An unknown error may be ours, so it stops the run.
        return recordings.refusal(400, str(error))
    except KeyError as error:
        # A `tools` kwarg collides with SGLang's own argument. Python 3.11 reports that as a KeyError, so it is a 500.
        if error.args != ("tools",) or "tools" not in body.get("chat_template_kwargs", {}):
            raise
        return recordings.refusal(500, f"Internal server error: {error}")
    ids = list(internal.input_ids)
    return {"prompt_tokens": len(ids), "prompt": route.tokenizer_manager.tokenizer.decode(ids)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", help="the name of the file in tests/data/counts that holds the requests")
    parser.add_argument("--prompts", type=Path, help="also write the decoded prompts to this folder")
    options = parser.parse_args()
    cases = [case for case in recordings.read(options.recording) if case["path"] == "/v1/chat/completions"]
    with get_context().override_server_args(**SETTINGS):
        routes = {template: chat_route(template) for template in recordings.TEMPLATES}
        rows = [{"id": case["id"]} | count(routes[case["template"]], case["request"]) for case in cases]
    recordings.write(f"sglang-{version('sglang')}.jsonl", rows, options.prompts)


if __name__ == "__main__":
    main()
