"""How long an answer may stay silent.

A healthy replica may say nothing for minutes: it may hold a tool call back until it is whole, or hide its reasoning.
So a deadline that the user did not set counts only from the replica's last sign of work. There is no clock here: time
is the sum of the waits that have run out.
"""

from inferenceguard_filters.contract import wire
from inferenceguard_filters.contract.policy.responses import ResponsePolicy

PROBE_EVERY_SECONDS = 30
_DEFAULTS = ResponsePolicy()


class Silence:
    def __init__(self, rules: ResponsePolicy) -> None:
        self.seconds = 0.0
        self._rules = rules
        self._unexplained = 0.0
        self._deadline, self._is_firm = rules.timeout_seconds, True

    def restart(self, *, streamed: bool, had_output: bool, may_be_unread: bool) -> None:
        """`may_be_unread`: enough has gone out to fill the gateway's buffers, so a slow reader could be the cause."""
        rules = self._rules
        self.seconds = self._unexplained = 0
        if not streamed:
            self._deadline, self._is_firm = rules.timeout_seconds, True
        elif may_be_unread:
            self._deadline, self._is_firm = max(rules.idle_timeout_seconds, _DEFAULTS.idle_timeout_seconds), False
        elif had_output:
            self._deadline, self._is_firm = rules.idle_timeout_seconds, rules.idle_timeout_is_firm
        else:
            self._deadline, self._is_firm = rules.first_output_timeout_seconds, rules.first_output_timeout_is_firm

    @property
    def wait_seconds(self) -> float:
        """Until the next probe, or the deadline."""
        return self._deadline if self._is_firm else min(PROBE_EVERY_SECONDS, self._deadline)

    def waited(self) -> bool:
        """Notes that `wait_seconds` have passed. Returns whether the silence is now too long."""
        self.seconds += self.wait_seconds
        self._unexplained += self.wait_seconds
        longest = max(self._deadline, min(self._rules.timeout_seconds, wire.MAX_MESSAGE_TIMEOUT_SECONDS))
        return self._unexplained >= self._deadline or self.seconds >= longest

    def explain(self) -> None:
        """The replica has shown that it is working."""
        self._unexplained = 0
