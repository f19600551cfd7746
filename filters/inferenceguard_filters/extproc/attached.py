"""The filter on someone else's gateway. It cannot retry, since it sits before the router.

The guard is named by gRPC metadata or by the route's name, both of which only the gateway's own config can set.
"""

import re
from collections.abc import Sequence

from inferenceguard_filters import dialects
from inferenceguard_filters.attempts.arrival import Arrival
from inferenceguard_filters.attempts.intake import CannotJudgeError
from inferenceguard_filters.attempts.state import ProcessorState
from inferenceguard_filters.contract import wire
from inferenceguard_filters.dialects.rewrites import NO_ANSWER_TO_JUDGE, engine_path
from inferenceguard_filters.extproc import messages
from inferenceguard_filters.extproc.bodies import Duplex
from inferenceguard_filters.extproc.exchange import Exchange
from inferenceguard_filters.extproc.link import Link
from inferenceguard_filters.extproc.messages import Message, Reply

_ENVOY_GATEWAY_ROUTES = "httproute/"


class Attached(Exchange):
    def __init__(self, state: ProcessorState, link: Link, guard: str) -> None:
        super().__init__(state, link)
        self._guard = guard

    def _on_headers(self, message: Message) -> Sequence[Reply]:
        headers = messages.headers_of(message.request_headers)
        if headers.get(":method") not in ("POST", "PUT") or message.request_headers.end_of_stream:
            return []  # The route is the user's, and so is whatever else it carries.
        route = messages.attribute(message, wire.ROUTE_ATTRIBUTE)
        # Envoy Gateway has no field that allows it, so its Envoy would only log a warning for each slow first token.
        self._link.may_ask_for_time = not route.startswith(_ENVOY_GATEWAY_ROUTES)
        policy = self._state.policies.get(self._guard) if self._guard else self._state.policy_for_route(route)
        if policy and any(re.fullmatch(one, route) for one in policy.passed_routes):
            return []
        path = engine_path(headers.get(":path", ""), policy.rewrites if policy else {})
        dialect = dialects.for_path(path)
        if dialect is None:
            if not re.fullmatch(NO_ANSWER_TO_JUDGE, path):
                self._state.telemetry.unjudged.labels(policy.name if policy else "", "request", "unknown_path").inc()
            return []
        if policy is None:
            self._state.telemetry.unjudged.labels("", "request", "unknown_route").inc()
            raise CannotJudgeError("no policy for this route")
        self.arrival = Arrival(policy, dialect, headers)
        forged = [name for name in headers if name.startswith(wire.PREFIX)]
        forged += [name for name in wire.STEERING_HEADERS if name in headers and policy.enforce]
        if message.protocol_config.send_body_without_waiting_for_header_response:
            return [messages.start(forged)]
        # Here only full duplex shows us the body while the headers wait. It does not fail open, so it is used only
        # where a check could act.
        if policy.responses.enforces:
            self._body = Duplex()
        return [messages.start(forged, self._body.mode)]
