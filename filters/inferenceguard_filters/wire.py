"""Names that Envoy's config and the processor must agree on."""

PREFIX = "x-inferenceguard-"

# Part of the public contract.
ERROR = PREFIX + "error"
MAX_TOKENS = PREFIX + "max-tokens"

# Headers that never leave Envoy. On another gateway, GUARD is gRPC metadata.
GUARD = PREFIX + "guard"
JUDGE = PREFIX + "judge"
RETRY = PREFIX + "retry"
ATTEMPT_COUNT = "x-envoy-attempt-count"

REPLICA_ATTRIBUTE = "destination.address"
"""On the internal listener, the connection's restored destination is the replica."""
UPSTREAM_ATTRIBUTE = "upstream.address"
ROUTE_ATTRIBUTE = "xds.route_name"

MAX_REQUEST_BYTES = 32 << 20
MESSAGE_TIMEOUT_SECONDS = 2
MAX_MESSAGE_TIMEOUT_SECONDS = 3600
