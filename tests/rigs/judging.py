"""Plays an answer through the real dialects and state machine, in process, as an adapter does."""

import json
from collections import deque

from inferenceguard_filters import dialects
from inferenceguard_filters.answers import signals
from inferenceguard_filters.answers.machine import AnswerMachine
from inferenceguard_filters.contract.policy.responses import Action, ResponsePolicy
from inferenceguard_filters.detectors import DEFAULT_CHECKS, WITH_SLIPS
from inferenceguard_filters.dialects.facts import Facts
from rigs.wires import JSON

PROMPT = "Why do tides change?"
STRICT = ResponsePolicy(checks=dict.fromkeys(DEFAULT_CHECKS, Action.ENFORCE))
DEFAULT = ResponsePolicy(
    checks=DEFAULT_CHECKS | dict.fromkeys(WITH_SLIPS, Action.OBSERVE), enforced_promises=WITH_SLIPS
)


class Played:
    """Carries out a machine's actions, and keeps what the caller would have seen."""

    may_skim, skimmed = True, 0

    def __init__(self, facts, policy=STRICT, **options):
        self.machine = AnswerMachine(facts, policy, **options)
        self.actions, self.timers, self.waiting, self._sent = [], {}, deque(), []
        self.open, self.fault, self.last_bytes, self.chunks_read = False, None, None, 0
        self._carry_out(self.machine.start())

    @property
    def judge(self):
        return self.machine.judge

    @property
    def sent(self):
        """What the caller got with a 200. Nothing, if the fault came in time to be an HTTP error."""
        return b"".join(self._sent)

    @property
    def verdict(self):
        """The fault's code, "pass", or "unjudged"."""
        return self.fault.code if self.fault else "unjudged" if self.judge.unjudged else "pass"

    def tell(self, event):
        """Returns the actions."""
        if isinstance(event, signals.Chunk):
            self.waiting.append(event.data)
            self.chunks_read += 1
            if self.may_skim and not event.end and self.machine.skims(event.data):
                self.skimmed += 1
                silence = [self._silence] if signals.Timer.SILENCE in self.timers else []
                return self._carry_out([*silence, signals.Release(1)])
        return self._carry_out(self.machine.handle(event))

    def feed(self, chunk, end=False):
        """Returns how many chunks went out."""
        before = len(self._sent)
        self.tell(signals.Chunk(chunk, end))
        return len(self._sent) - before

    def wait(self, seconds):
        """Lets time pass, and rings the timers that fall due."""
        while self.timers and (soonest := min(self.timers.values())) <= seconds:
            timer, seconds = min(self.timers, key=self.timers.get), seconds - soonest
            self.timers = {other: left - soonest for other, left in self.timers.items() if other is not timer}
            self.tell(signals.Rang(timer))
        self.timers = {timer: left - seconds for timer, left in self.timers.items()}

    def _carry_out(self, actions):
        for action in actions:
            match action:
                case signals.SetTimer(timer, seconds):
                    self.timers[timer] = seconds
                    if timer is signals.Timer.SILENCE:
                        self._silence = action
                case signals.Progress():
                    pass
                case signals.Release(count):
                    self._sent += [self.waiting.popleft() for _ in range(count)]
                case _:
                    self._note(action)
        return actions

    def _note(self, action):
        self.actions.append(action)
        self.open = self.open or isinstance(action, signals.SendHead | signals.SendFailure)
        if isinstance(action, signals.Refuse | signals.Abort | signals.Drop):
            self.waiting.clear()
        if isinstance(action, signals.Refuse | signals.Abort):
            self.fault, self.last_bytes = action.fault, getattr(action, "ending", None)
            self._sent.append(self.last_bytes or b"")


def facts_for(path, request, **facts):
    dialect = dialects.for_path(path).for_body(request)
    read = dialect.read_request(request)
    known = {"max_tokens": read.max_tokens, "context_length": 8192} | facts
    return Facts(api=dialect.name, expects=read.expects, **known)


def answer_to(path, request, content_type, encoding="", policy=STRICT, **facts):
    """An answer whose head has come."""
    played = Played(facts_for(path, request, **facts), policy)
    played.tell(signals.Head(200, content_type, encoding))
    return played


def play(played, chunks):
    """The end of the body comes in an empty chunk of its own, as it often does from Envoy."""
    for count, chunk in enumerate([*chunks, b""], 1):
        played.feed(chunk, end=count > len(chunks))
        if played.fault:
            break
    return played


def on_the_wire(api, said, stream):
    """The content type and the chunks."""
    return (api.stream_type, api.stream(said)) if stream else (JSON, [json.dumps(api.whole(said)).encode()])


def judged(api, said, *, stream, prompt=PROMPT, max_tokens=512, extra=None, **options):
    content_type, chunks = on_the_wire(api, said, stream)
    request = api.request(prompt, max_tokens) | {"stream": stream} | (extra or {})
    played = play(answer_to(api.path, request, content_type, **options), chunks)
    assert played.fault or played.sent == b"".join(chunks), "a good answer must arrive byte for byte"
    return played
