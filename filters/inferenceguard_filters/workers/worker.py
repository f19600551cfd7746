"""A counting process. It reads jobs on stdin and answers on stdout, one at a time, within limits of its own."""

import contextlib
import ctypes
import os
import pickle
import resource
import signal
import sys
from pathlib import Path
from typing import NoReturn

from inferenceguard_filters import dialects
from inferenceguard_filters.budget import assessment
from inferenceguard_filters.budget.assessment import Reading
from inferenceguard_filters.counting import questions
from inferenceguard_filters.counting.bounds import shape_of
from inferenceguard_filters.counting.counter import Counter
from inferenceguard_filters.counting.vocabulary import LoadError
from inferenceguard_filters.dialects.request import Chat, Count, Text
from inferenceguard_filters.workers.jobs import HEADER, Assess, Assessed, CountText, Failed, Load, Ready, Source, frame
from inferenceguard_filters.workers.tether import die_with_parent

MAX_MEMORY_BYTES = 2 << 30
_CPU_SECONDS = 1.0
_TIDY_AFTER_BYTES = 1 << 20
_CPU_SECONDS_PER_MIB = 2.0


class OutOfTime(BaseException):
    """Not an Exception, so that no handler of a template's errors can swallow it."""


class Worker:
    def __init__(self) -> None:
        self._counter: Counter | None = None

    def answer(self, job: Load | Source | Assess | CountText, payload: bytes) -> tuple[object, bytes]:
        if isinstance(job, Load):
            from inferenceguard_filters.counting import loader

            return Ready(), pickle.dumps(loader.load(job.tokenizer, job.as_file))
        if isinstance(job, Source):
            return self._set_up(job, payload), b""
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS + _CPU_SECONDS_PER_MIB * len(payload) / 2**20)
        try:
            return self._assess(job, payload) if isinstance(job, Assess) else (self._count_text(payload), b"")
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    def _set_up(self, source: Source, payload: bytes) -> Ready:
        _limit_memory()
        if not payload:
            return Ready()
        vocabulary = pickle.loads(payload)
        self._counter = Counter(vocabulary, source)
        return Ready(vocabulary.expansion, self._counter.renderer.doubt)

    def _assess(self, job: Assess, raw: bytes) -> tuple[Assessed, bytes]:
        try:
            reading = assessment.read(dialects.DIALECTS[job.api], raw, job.rules)
            counts = [Count.of(job.engine_count)] if job.engine_count else self._count(reading)
            doubted = None
            if not job.trusted and not job.engine_count:
                doubted = counts[0].low if counts[0].exact else None
                # The tokenizer may be another model's, and that can halve or double a count.
                counts = [
                    Count(count.low // 2, count.high * 2 + 512, guess=count.guess or count.low) for count in counts
                ]
            verdict = reading.assess(counts)
        except (ValueError, RecursionError):
            return Assessed(None), b""
        prompt = reading.request.prompts[0]
        shape = shape_of(prompt) if job.prove and isinstance(prompt, Chat) else None
        proof = self._counter.prove(shape) if self._counter and shape else None
        hopeless = reading.window is not None and verdict.longest.low > reading.window.total
        asks = job.may_ask and not verdict.settled and not hopeless
        route, question = (asks and questions.question_for(reading)) or ("", b"")
        return Assessed(verdict, doubted, proof, route), question

    def _count_text(self, text: bytes) -> int | None:
        return self._counter.count(Text(text.decode(), add_special_tokens=False)).low if self._counter else None

    def _count(self, reading: Reading) -> list[Count]:
        if self._counter is None:
            return reading.uncounted()
        window = reading.rules.window
        return [self._counter.count(prompt, window.length if window else None) for prompt in reading.request.prompts]


def _limit_memory() -> None:
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    with contextlib.suppress(OSError):  # If the container runs out first, the kernel should spare the processor.
        Path("/proc/self/oom_score_adj").write_text("1000")


def _give_back_memory() -> None:
    """glibc keeps what parsing a vocabulary or a large body has freed."""
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)


def _out_of_time(*_: object) -> NoReturn:
    os.nice(10)  # It is likely to happen again, and other lanes need the cores.
    raise OutOfTime


def main() -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the processor drains first.
    signal.signal(signal.SIGPROF, _out_of_time)
    jobs, answers, worker = sys.stdin.buffer, os.fdopen(os.dup(1), "wb"), Worker()
    os.dup2(2, 1)
    while header := jobs.read(HEADER.size):
        job_bytes, payload_bytes = HEADER.unpack(header)
        job = pickle.loads(jobs.read(job_bytes))
        try:
            answer, payload = worker.answer(job, jobs.read(payload_bytes))
        except LoadError as error:
            answer, payload = Failed(str(error)), b""
        except (Exception, OutOfTime) as error:  # Only its name, because its text may quote the prompt.
            answer, payload = Failed(f"counting ended in {type(error).__name__}, so check the chat template"), b""
        answers.write(frame(answer, len(payload)) + payload)
        answers.flush()
        if payload_bytes > _TIDY_AFTER_BYTES:
            _give_back_memory()


if __name__ == "__main__":
    main()
