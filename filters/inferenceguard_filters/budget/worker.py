"""The program of a counting process."""

import pickle
from dataclasses import replace
from functools import partial

from inferenceguard_filters import dialects
from inferenceguard_filters.budget import assessment, clamp, compression
from inferenceguard_filters.budget.assessment import Admission
from inferenceguard_filters.budget.engine_count import question_for
from inferenceguard_filters.budget.fit import Budget
from inferenceguard_filters.budget.jobs import Assess, Assessed, CountText, Load, NameModel, Ready, Rename
from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.jsontext import as_object, as_text
from inferenceguard_filters.counting.bounds import shape_of, text_bound
from inferenceguard_filters.counting.counter import Counter
from inferenceguard_filters.counting.vocabulary import LoadError, Source
from inferenceguard_filters.dialects.request import Count, Request, Text
from inferenceguard_filters.workers import child
from inferenceguard_filters.workers.protocol import MAX_QUICK_BYTES, Failed

_SECONDS_FOR_A_LARGE_BODY = 0.5
_SECONDS_PER_PROMPT = 1e-5
_MAX_EDITS = 16


class Worker:
    def __init__(self) -> None:
        self._counter: Counter | None = None

    def answer(
        self, job: Load | Source | Assess | CountText | NameModel | Rename, payload: bytes
    ) -> tuple[object, bytes]:
        try:
            if isinstance(job, Load):
                from inferenceguard_filters.counting import loader

                return Ready(), pickle.dumps(loader.load(job.tokenizer, job.as_file))
            if isinstance(job, Source):
                return self._set_up(job, payload), b""
            if isinstance(job, NameModel):
                return _model_in(payload), b""
            if isinstance(job, Rename):
                return None, _renamed(payload, job.model)
            return self._assess_body(job, payload) if isinstance(job, Assess) else (self._count_text(payload), b"")
        except LoadError as error:
            return Failed(str(error)), b""
        except Exception as error:  # Only its name is given, because its text may quote the prompt.
            return Failed(f"counting ended in {type(error).__name__}, so check the chat template"), b""

    def _set_up(self, source: Source, payload: bytes) -> Ready:
        child.limit_memory()
        if not payload:
            return Ready()
        vocabulary = pickle.loads(payload)
        self._counter = Counter(vocabulary, source, child.expect)
        return Ready(vocabulary.expansion, self._counter.renderer.doubt, vocabulary.sampling_defaults)

    def _assess_body(self, job: Assess, body: bytes) -> Assessed:
        raw = body
        try:
            raw, codec = _inflated(body)
            (admission, proof, route), question = self._assess(job, raw)
        except compression.TooLargeError:
            return (assessment.unread(compression.MAX_INFLATED_BYTES, None, compression.TOO_LARGE), None, ""), b""
        except (ValueError, RecursionError):
            return (assessment.unreadable(job.api, raw), None, ""), b""
        # The event loop makes the edits, and it must neither compress nor make thousands.
        if len(admission.edits) > (0 if codec else _MAX_EDITS):
            edited = clamp.apply(raw, admission.edits)
            admission = replace(admission, edits=[(0, len(body), codec.compress(edited) if codec else edited)])
        return (admission, proof, route), question

    def _assess(self, job: Assess, raw: bytes) -> Assessed:
        request = assessment.read(dialects.DIALECTS[job.api], raw)
        child.expect(_SECONDS_PER_PROMPT * len(request.prompts))
        budget, doubted = job.budget.for_request(request), job.doubted_tokens
        if admission := self._batch_that_fits(job, request, budget):
            return (admission, None, ""), b""
        counts = [Count.of(job.engine_count)] if job.engine_count else self._count(request, budget, job.trusted)
        if not job.trusted:
            doubted = counts[0].low if counts[0].exact else None
            # The tokenizer may be another model's, and that can halve or double a count.
            counts = [Count(one.low // 2, one.high * 2 + 512, guess=one.guess or one.low) for one in counts]
        admission = assessment.assess(request, budget, counts, doubted)
        shape = shape_of(request.prompts[0]) if job.prove else None
        proof = self._counter.prove(shape) if self._counter and shape else None
        hopeless = budget.window is not None and admission.longest_prompt.low > budget.window.total
        asks = job.may_ask and not admission.settled and not hopeless
        route, question = (asks and question_for(request, budget.profile)) or ("", b"")
        return (admission, proof, route), question

    def _batch_that_fits(self, job: Assess, request: Request, budget: Budget) -> Admission | None:
        """No answer's usage is compared with a batch's counts, so only the budget or a quota could want them."""
        if self._counter is None or len(request.prompts) == 1:
            return None
        counts = assessment.bounded(request, budget, partial(text_bound, expansion=self._counter.expansion))
        if counts is None or (job.count_above is not None and sum(count.high for count in counts) > job.count_above):
            return None
        return assessment.assess(request, budget, counts, are_bounds=True)

    def _count_text(self, text: bytes) -> int | None:
        if self._counter is None:
            return None
        count = self._counter.count(Text(text.decode(), add_special_tokens=False))
        return count.guess or count.low

    def _count(self, request: Request, budget: Budget, trusted: bool) -> list[Count]:
        if self._counter is None:
            return assessment.uncounted(request, budget)
        length = budget.window.length if budget.window else budget.context_length
        if length and not trusted:
            length *= 2  # The count will be halved, and must still show a prompt that is far too long.
        return [self._counter.count(prompt, length) for prompt in request.prompts]


def _model_in(body: bytes) -> str | None:
    try:
        name = as_text(as_object(jsontext.parse(_inflated(body)[0])).get("model"))
    except compression.TooLargeError:
        return None
    except ValueError:
        return ""
    return name if len(name) <= assessment.MAX_NAME_CHARS and name.isprintable() else ""


def _renamed(body: bytes, model: str) -> bytes:
    try:
        plain, codec = _inflated(body)
        if codec and "model" in as_object(jsontext.parse(plain)):
            return codec.compress(clamp.apply(plain, clamp.edits_for(plain, [("model",)], model)))
    except (compression.TooLargeError, ValueError):
        pass
    return b""


def _inflated(body: bytes) -> tuple[bytes, compression.Codec | None]:
    try:
        return compression.inflate(body, MAX_QUICK_BYTES)
    except compression.TooLargeError:
        child.expect(_SECONDS_FOR_A_LARGE_BODY)
        return compression.inflate(body)


if __name__ == "__main__":
    child.serve(Worker().answer)
