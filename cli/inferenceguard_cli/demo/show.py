"""Plays the scenes, and prints what a caller really got each time."""

import asyncio
import contextlib
import itertools
import json
import logging
import shutil
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from inferenceguard_cli.demo.replicas import StandInEngine, healthy, write_tokenizer
from inferenceguard_cli.demo.scenes import SCENES, Scene, guard
from inferenceguard_cli.run.gateway import Gateway
from inferenceguard_cli.run.guards import Options
from inferenceguard_cli.run.program import cancel_on_signals
from inferenceguard_cli.upstreams import Url
from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.programs import ports
from inferenceguard_filters.programs.addresses import Address

_MAX_SHOWN_CHARS = 40
_PAUSE_SECONDS = 0.01
_QUARANTINE_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Seen:
    status: int
    code: str | None
    text: str


@dataclass(frozen=True)
class Stage:
    pool: list[StandInEngine]
    gateway: Gateway
    listen: Address


async def show() -> int:
    cancel_on_signals()
    logging.disable(logging.WARNING)
    print("Starting Envoy and the processor in front of three scripted replicas.", flush=True)
    with contextlib.suppress(asyncio.CancelledError):
        results: list[bool] = []
        for has_spot_checks, scenes in itertools.groupby(SCENES, lambda scene: scene.has_spot_checks):
            async with contextlib.AsyncExitStack() as stack:
                stage = await _set_stage(stack, guard(has_spot_checks=has_spot_checks))
                results += [await _play(number, scene, stage) for number, scene in enumerate(scenes, len(results) + 1)]
        print(_next_steps() if all(results) else "\nThe guard did not do what it should. Please report this output.")
        return 0 if all(results) else 1
    return 130


async def _set_stage(stack: contextlib.AsyncExitStack, document: Json) -> Stage:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    write_tokenizer(folder)
    file = folder / "guard.json"
    file.write_text(json.dumps(document))
    pool = [await stack.enter_async_context(StandInEngine().serving()) for _ in range(3)]
    with ports.reserve(ports.ANY_PORT, "--listen") as port:
        listen = ports.address_of(port)
    options = Options([(None, Url(replica.address)) for replica in pool], listen, file, tokenizer=str(folder))
    log = stack.enter_context((folder / "log").open("wb"))
    return Stage(pool, await stack.enter_async_context(Gateway.started(options, log)), listen)


async def _await_quarantine(stage: Stage, scene: Scene) -> bool:
    """Canaries start only here: in the other scenes the replicas change their ways at every request."""
    serving, bad = asyncio.create_task(stage.gateway.serve()), str(stage.pool[0].address)
    if scene.has_spot_checks:
        print("   Sending a few hundred requests.", flush=True)
    try:
        async with asyncio.timeout(_QUARANTINE_PATIENCE_SECONDS):
            while any(bad in one.policy.replicas for one in stage.gateway.model.plans.values()):
                if scene.has_spot_checks:
                    await _ask(stage.listen, scene.request)
                await asyncio.sleep(_PAUSE_SECONDS)
    except TimeoutError:
        return False
    finally:
        serving.cancel()
    print(f"   {scene.found_by}, and it leaves rotation.")
    return True


async def _play(number: int, scene: Scene, stage: Stage) -> bool:
    pool = stage.pool
    print(f"\n{number}. {scene.title}")
    for replica, behaviour in zip(pool, scene.behaviours, strict=True):
        replica.behaviour = behaviour
    _print_row("without", await _ask(pool[0].address, scene.request))
    if scene.found_by and not await _await_quarantine(stage, scene):
        return False
    # One request per replica, so that the bad one surely gets its turn.
    answers = [await _ask(stage.listen, scene.request) for _ in (pool if scene.expected is None else pool[:1])]
    for replica in pool:
        replica.behaviour = healthy
    good = await _ask(pool[0].address, scene.request)
    for seen in dict.fromkeys(answers):
        _print_row("with", seen, f", {answers.count(seen)} times of {len(answers)}" if len(answers) > 1 else "")
    return all(seen.code == scene.expected if scene.expected else seen == good for seen in answers)


async def _ask(address: Address, request: Json) -> Seen:
    async with aiohttp.request("POST", f"http://{address}/v1/chat/completions", json=request) as response:
        received, note = bytearray(), ""
        try:
            async for piece in response.content.iter_any():
                received += piece
        except aiohttp.ClientPayloadError:
            note = ", and then the connection is cut"
    body = received.decode()
    if response.status != 200:
        message = json.loads(body)["error"]["message"].partition(" (InferenceGuard")[0]
        return Seen(response.status, response.headers.get(wire.ERROR), message)
    if request.get("stream"):
        chunks = [json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: {")]
        message = {"content": "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)}
    else:
        message = json.loads(body)["choices"][0]["message"]
    if calls := message.get("tool_calls"):
        return Seen(200, None, "tool call: {name}({arguments})".format(**calls[0]["function"]))
    content = message["content"]
    shown = content if len(content or "") <= _MAX_SHOWN_CHARS else content[:_MAX_SHOWN_CHARS] + "..."
    return Seen(200, None, f"content: {json.dumps(shown)}{note}")


def _print_row(label: str, seen: Seen, note: str = "") -> None:
    head = f"   {label + ' the guard':<19}{seen.status} "
    text = f"{seen.code}: {seen.text}" if seen.code else seen.text + note
    width = max(60, min(100, shutil.get_terminal_size().columns))
    print(textwrap.fill(text, width, initial_indent=head, subsequent_indent=" " * len(head)), flush=True)


def _next_steps() -> str:
    program = Path(sys.executable).with_name("inferenceguard")
    if program.is_relative_to(Path.cwd()):
        program = program.relative_to(Path.cwd())
    return f"""
To guard your own server, start this and point your clients at http://127.0.0.1:8080/v1:

    {program if program.exists() else program.name} run --upstream http://127.0.0.1:8000 --listen 127.0.0.1:8080

Repeat --upstream for each replica. It asks the engine for its window and tokenizer, and says if it needs more."""
