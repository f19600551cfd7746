"""What the caller has been sent so far, and whether it is something that another replica can go on from."""

from inferenceguard_filters.answers.judge import Judge
from inferenceguard_filters.contract import jsontext
from inferenceguard_filters.contract.errors import Code, Fault
from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.dialects.answer import MAX_KEPT_CHARS, Choice
from inferenceguard_filters.dialects.update import Finish

CHOICES_APIS = ("chat", "completions")
"""Their streams can be joined between any two events."""
_BREAKS = (Code.INCOMPLETE_RESPONSE, Code.STALLED, Code.ENGINE_ERROR)
"""These say that the answer stopped. Any other fault says that what went out is wrong."""
_FAILED_FINISHES = (None, Finish.ABORTED, Finish.OTHER)
"""With any other, the model had ended, and the fault is in what it wrote."""
_IDENTITY = ("id", "created", "created_at", "model", "system_fingerprint", "max_output_tokens")
_JUNK_STREAK = 8
"""One piece this many times in a row may be a loop that had not yet run long enough to be caught."""


class Transcript:
    def __init__(self, choices: int = 1) -> None:
        """`choices` is how many the request asks for."""
        self.identity: Json | None = None
        """The fields that name the answer. None while nothing but comments has gone out."""
        self.reasoning = self.text = ""
        self.pieces = 0
        self.has_output = False
        self.is_whole = False
        """The model had finished, so only the stream's closing events are missing."""
        self.doubt = ""
        """Why it cannot be continued. Empty when it can."""
        self.last_event: Json = {}
        self.first_item_id = ""
        """Of a response, whose last event names its items again."""
        self.prompt_tokens: int | None = None
        """As the first replica counted them, if it has said."""
        self._choices = choices

    def note(self, first_data: bytes, last_data: bytes) -> None:
        """Takes the first and the last event that a leg has sent, if it sent any."""
        self.last_event = jsontext.parse_object(last_data) or self.last_event
        if self.identity is None and first_data:
            first = jsontext.parse_object(first_data)
            named = jsontext.as_object(first.get("response")) or first
            self.identity = {name: named[name] for name in _IDENTITY if name in named}

    def add_broken(self, judge: Judge, fault: Fault, unsent_chars: int = 0) -> None:
        """Takes a leg whose sound events have gone out, less the first `unsent_chars` of their text."""
        answer, choices = judge.answer, list(judge.answer.choices.values())
        is_plain = not any(choice.calls or choice.other for choice in choices)
        if is_plain and not judge.good_chars:
            return
        if not self.has_output:
            self.first_item_id, self.prompt_tokens = next(iter(answer.blocks), ""), answer.usage.prompt_tokens
        self.has_output = True
        finishes = {choice.finish for choice in choices}
        self.is_whole = judge.fault is None and answer.has_finished(self._choices) and Finish.ABORTED not in finishes
        reasoning, text = choices[0].reasoning.whole(), choices[0].text.whole()
        self.reasoning += (reasoning or "")[: judge.good_chars]
        self.text += (text or "")[unsent_chars : max(judge.good_chars - choices[0].reasoning.chars, 0)]
        self.pieces += answer.pieces
        if fault.code not in _BREAKS or judge.suspicion or not all(found.enforced for found in judge.findings):
            self.doubt = "what has gone out is not sound"
        elif reasoning is None or text is None or len(self.reasoning) + len(self.text) > MAX_KEPT_CHARS:
            self.doubt = "the text is too long to keep"
        elif max(len(choices), self._choices) > 1:
            self.doubt = "there are several answers"
        else:
            self.doubt = _doubt(choices[0], self.text or self.reasoning)


def _doubt(choice: Choice, text: str) -> str:
    if choice.calls:
        return "part of a tool call has gone out"
    # On Messages, vLLM puts a seal on reasoning that it has shown in full.
    if (choice.sealed_reasoning and not choice.reasoning.chars) or choice.reasoned_after_text:
        return "reasoning has gone out that is sealed, or that came after text"
    if choice.other:
        return "output other than text has gone out"
    if max(choice.text.streak, choice.latest.streak) >= _JUNK_STREAK or choice.finish not in _FAILED_FINISHES:
        return "what has gone out is not sound"
    return "the text ends inside a character" if text[-1:] == "\ufffd" or "\ud800" <= text[-1:] <= "\udfff" else ""
