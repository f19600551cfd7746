"""The bundled gateway's filter: once per attempt, behind the router, which retries what it marks."""

from collections.abc import Sequence

from inferenceguard_filters import dialects
from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.intake import CannotJudgeError
from inferenceguard_filters.contract import wire
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.exchange import Exchange
from inferenceguard_filters.extproc.messages import Message, Reply


class Attempt(Exchange):
    # Envoy sends the body only once the headers are answered, and that answer is always the same.
    greeting = (messages.REQUEST_HEADERS_OK,)

    def _on_headers(self, message: Message) -> Sequence[Reply]:
        headers = messages.headers_of(message.request_headers)
        policy = self._state.policies.get(headers.get(wire.GUARD, ""))
        dialect = dialects.for_path(headers.get(":path", ""))
        if policy is None or dialect is None:
            raise CannotJudgeError("no policy for this route")
        replica = messages.attribute(message, wire.REPLICA_ATTRIBUTE)
        self.arrival = Arrival(policy, dialect, headers, replica, int(headers.get(wire.ATTEMPT_COUNT, 1)), True)
        return []
