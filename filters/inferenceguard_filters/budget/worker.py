"""The program of a counting process."""

import pickle

from inferenceguard_filters import dialects
from inferenceguard_filters.budget import assessment
from inferenceguard_filters.budget.assessment import Admission
from inferenceguard_filters.budget.engine_count import question_for
from inferenceguard_filters.budget.fit import Budget
from inferenceguard_filters.budget.jobs import Assess, CountText, Load, Ready
from inferenceguard_filters.counting.bounds import Proof, shape_of
from inferenceguard_filters.counting.counter import Counter
from inferenceguard_filters.counting.vocabulary import LoadError, Source
from inferenceguard_filters.dialects.request import Count, Request, Text
from inferenceguard_filters.workers import child
from inferenceguard_filters.workers.protocol import Failed

_CPU_SECONDS = 1.0
_CPU_SECONDS_PER_MIB = 2.0


class Worker:
    def __init__(self) -> None:
        self._counter: Counter | None = None

    def answer(self, job: Load | Source | Assess | CountText, payload: bytes) -> tuple[object, bytes]:
        try:
            if isinstance(job, Load):
                from inferenceguard_filters.counting import loader

                return Ready(), pickle.dumps(loader.load(job.tokenizer, job.as_file))
            if isinstance(job, Source):
                return self._set_up(job, payload), b""
            with child.cpu_limit(_CPU_SECONDS + _CPU_SECONDS_PER_MIB * len(payload) / 2**20):
                return self._assess(job, payload) if isinstance(job, Assess) else (self._count_text(payload), b"")
        except LoadError as error:
            return Failed(str(error)), b""
        except (Exception, child.OutOfTime) as error:  # Only its name is given, because its text may quote the prompt.
            return Failed(f"counting ended in {type(error).__name__}, so check the chat template"), b""

    def _set_up(self, source: Source, payload: bytes) -> Ready:
        child.limit_memory()
        if not payload:
            return Ready()
        vocabulary = pickle.loads(payload)
        self._counter = Counter(vocabulary, source)
        return Ready(vocabulary.expansion, self._counter.renderer.doubt)

    def _assess(self, job: Assess, raw: bytes) -> tuple[tuple[Admission | None, Proof | None, str], bytes]:
        try:
            request = assessment.read(dialects.DIALECTS[job.api], raw)
            budget, doubted = job.budget.for_request(request), job.doubted_tokens
            counts = [Count.of(job.engine_count)] if job.engine_count else self._count(request, budget)
            if not job.trusted:
                doubted = counts[0].low if counts[0].exact else None
                # The tokenizer may be another model's, and that can halve or double a count.
                counts = [Count(one.low // 2, one.high * 2 + 512, guess=one.guess or one.low) for one in counts]
            admission = assessment.assess(request, budget, counts, doubted)
        except (ValueError, RecursionError):
            return (None, None, ""), b""
        shape = shape_of(request.prompts[0]) if job.prove else None
        proof = self._counter.prove(shape) if self._counter and shape else None
        hopeless = budget.window is not None and admission.longest_prompt.low > budget.window.total
        asks = job.may_ask and not admission.settled and not hopeless
        route, question = (asks and question_for(request, budget.profile)) or ("", b"")
        return (admission, proof, route), question

    def _count_text(self, text: bytes) -> int | None:
        return self._counter.count(Text(text.decode(), add_special_tokens=False)).low if self._counter else None

    def _count(self, request: Request, budget: Budget) -> list[Count]:
        if self._counter is None:
            return assessment.uncounted(request, budget)
        length = budget.window.length if budget.window else budget.context_length
        return [self._counter.count(prompt, length) for prompt in request.prompts]


if __name__ == "__main__":
    child.serve(Worker().answer)
