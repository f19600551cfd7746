"""One worker under a steady flood of streams: `python benchmarks/faults --rate 12000`. README.md has the method."""

import asyncio
import contextlib
import gc
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import orjson
import uvloop
from tokenizers import Tokenizer

from rigs.client import CHAT, question
from rigs.gateway import Gateway, gateway
from rigs.load_engine import TOKENS_PER_SECOND, load_engine, words
from rigs.processes import wait_until
from rigs.smollm import tokenizer_folder

COLUMNS = (
    *("Streams", "Tokens a second", "Judged to the end", "Batched", "Wrong text", "Charged, of what was used"),
    *("First token p50, ms", "Gap p99, ms", "Worker's cores", "Envoy's cores"),
)
_CASES = {
    "vLLM": ({}, {}),
    "resume": ({"resume": True}, {}),
    "unbatched": ({}, {"stream_interval": 1}),
}
"""The guard's `responses`, and the callers' own fields."""
_TOKENS, _MAX_TOKENS, _PROMPT_TOKENS = 300, 3000, 35
_STREAM_SECONDS = _TOKENS / TOKENS_PER_SECOND
_STEADY_SECONDS = 15
_QUOTA = {"name": "teams", "key": {"header": "x-team"}, "tokens": 10**12, "per": "1h"}


@dataclass
class _Stream:
    user: str
    sent_at: float = 0
    reads: list[tuple[float, bytes]] = field(default_factory=list)

    @property
    def wanted(self) -> str:
        return "".join(words(self.user, _TOKENS))

    def outputs(self) -> list[tuple[float, str]]:
        """The text that each read completed, and when."""
        outputs, rest = [], b""
        for at, data in self.reads:
            *events, rest = (rest + data).split(b"\n\n")
            payloads = [orjson.loads(event[6:]) for event in events if event.startswith(b"data: {")]
            deltas = [choice["delta"] for payload in payloads for choice in payload.get("choices", ())]
            if text := "".join(delta.get("content", "") for delta in deltas):
                outputs.append((at, text))
        return outputs


def rows(rate: int, only: str) -> Iterator[tuple[tuple[object, ...], bool]]:
    """Each row of the table, and whether every text was right."""
    tokenizer = Tokenizer.from_file(str(tokenizer_folder() / "tokenizer.json"))
    guard = {"quotas": [_QUOTA]}
    with (
        tempfile.TemporaryDirectory() as folder,
        load_engine(Path(folder), owner="vllm") as (_, engine),
        gateway(engine) as running,
    ):
        for name, (responses, fields) in _CASES.items():
            if only not in name:
                continue
            running.configure(guard | {"responses": responses})
            before = _counts(running)
            streams, (start, end), cores = uvloop.run(_flood(running, rate, fields))
            settled = before["settled"] + len(streams)
            wait_until(lambda settled=settled: _counts(running)["settled"] >= settled, "every charge")
            counts = {key: value - before[key] for key, value in _counts(running).items()}
            outputs = [stream.outputs() for stream in streams]
            pairs = list(zip(streams, outputs, strict=True))
            wrong = sum("".join(text for _, text in output) != stream.wanted for stream, output in pairs)
            used = sum(_PROMPT_TOKENS + len(tokenizer.encode(stream.wanted)) for stream in streams)
            delivered = sum(text.count(" ") for output in outputs for at, text in output if start <= at < end)
            firsts = [output[0][0] - stream.sent_at for stream, output in pairs if output]
            gaps = [later[0] - earlier[0] for output in outputs for earlier, later in itertools.pairwise(output)]
            shares = (1 - counts["unjudged"] / len(streams), counts["batched"] / len(streams))
            times = (statistics.median(firsts), statistics.quantiles(gaps, n=100)[-1])
            cells = (name, len(streams), f"{delivered / (end - start):,.0f}", *(f"{one:.1%}" for one in shares), wrong)
            cells += (f"{counts['charged'] / used:.1%}", *(round(one * 1000) for one in times))
            yield (*cells, *(f"{one:.2f}" for one in cores)), not wrong


def _counts(running: Gateway) -> dict[str, float]:
    return {
        "unjudged": running.metric("inferenceguard_unjudged_total", stage="response") + running.failed_open(),
        "batched": running.metric("inferenceguard_batched_total"),
        "charged": running.metric("inferenceguard_quota_tokens_total"),
        "settled": running.metric("inferenceguard_team_requests_total"),
    }


async def _flood(
    running: Gateway, rate: int, fields: dict
) -> tuple[list[_Stream], tuple[float, float], Sequence[float]]:
    """Also returns the span in which the rate was steady, and the cores that the worker and Envoy used in it."""
    programs, gap_seconds = (running.processor(), running.envoy()), _TOKENS / rate

    def clocks() -> list[float]:
        return [time.monotonic(), *(sum(program.cpu_times()[:2]) for program in programs)]

    async def ask(stream: _Stream, after_seconds: float) -> None:
        await asyncio.sleep(after_seconds)
        request = question(stream=True, user=stream.user, max_tokens=_MAX_TOKENS, metadata={"tokens": str(_TOKENS)})
        stream.sent_at = time.monotonic()
        with contextlib.suppress(aiohttp.ClientError):  # Its text is then wrong.
            async with session.post(CHAT, json=request | fields) as response:
                async for data in response.content.iter_any():
                    stream.reads.append((time.monotonic(), data))

    streams = [_Stream(str(number)) for number in range(round((_STREAM_SECONDS + _STEADY_SECONDS) / gap_seconds))]
    gc.disable()  # A collection among so many reads would show as a gap in every stream.
    async with aiohttp.ClientSession(running.url, connector=aiohttp.TCPConnector(limit=0)) as session:
        asking = asyncio.gather(*(ask(stream, number * gap_seconds) for number, stream in enumerate(streams)))
        await asyncio.sleep(_STREAM_SECONDS)
        start, *cpu_before = clocks()
        await asyncio.sleep(_STEADY_SECONDS)
        end, *cpu_after = clocks()
        await asking
    gc.enable()
    cores = [(after - before) / (end - start) for before, after in zip(cpu_before, cpu_after, strict=True)]
    return streams, (start, end), cores
