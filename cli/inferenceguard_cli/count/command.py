"""Explain a request's token budget, and what the guard would do with it.

    inferenceguard count request.json --upstream http://127.0.0.1:8000
    inferenceguard count request.json -f guard.yaml
    inferenceguard count - --tokenizer Qwen/Qwen3-8B --context-length 32768 --engine vLLM@0.35.0 < request.json

Nothing is generated. With --upstream, whatever the flags and the file leave out is asked of the engine, with the key
in INFERENCEGUARD_API_KEY. The exit status is 3 if the guard would refuse the request.
"""

import argparse
import asyncio
from pathlib import Path

from inferenceguard_filters.programs.commands import whole_number

_REFUSED = 3


def configure(parser: argparse.ArgumentParser) -> None:
    add, tokens = parser.add_argument, whole_number("tokens", 1, 2**31 - 1)
    add("request", metavar="REQUEST", help="a file with the request's JSON body, or - for standard input")
    add("-f", "--file", type=Path, help="an InferenceGuard resource, in YAML or JSON")
    add("--upstream", metavar="URL", help="a replica to ask")
    add("--ca-file", type=Path, metavar="FILE", help="the authorities of https:// servers; default: the system's")
    add("--path", help="the route that the request is for; default: chosen by the body's keys")
    add("--tokenizer", metavar="ID", help="a Hugging Face id, with an optional @revision, or a folder")
    add("--context-length", type=tokens, metavar="TOKENS", help="the engine's limit on prompt plus output")
    add("--engine", metavar="NAME[@VERSION]", help="whose rules apply, such as vLLM@0.35.0")


def execute(arguments: argparse.Namespace) -> int:
    """No coroutine, so that Ctrl-C ends a wait for standard input."""
    from inferenceguard_cli.count.explain import explain
    from inferenceguard_cli.count.inputs import dialect_for, policy_for, read_request
    from inferenceguard_cli.run.guards import Options
    from inferenceguard_cli.upstreams import api_key, parse_upstream, read_authorities

    options = Options(
        upstreams=[(None, parse_upstream(arguments.upstream))] if arguments.upstream else [],
        file=arguments.file,
        tokenizer=arguments.tokenizer,
        context_length=arguments.context_length,
        api_key=api_key(),
        authorities=read_authorities(arguments.ca_file),
    )
    raw = read_request(arguments.request)
    dialect = dialect_for(raw, arguments.path)
    policy = asyncio.run(policy_for(options, arguments.engine))
    text, refused = asyncio.run(explain(policy, dialect, raw))
    print(text)
    return _REFUSED if refused else 0
