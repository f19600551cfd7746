"""Names that Envoy's config and the processor must agree on."""

import sys

PREFIX = "x-inferenceguard-"

# Part of the public contract.
ERROR = PREFIX + "error"
MAX_TOKENS = PREFIX + "max-tokens"
FALLBACK = PREFIX + "fallback"
"""On an answer, the name of the guard that gave it. Within Envoy it also marks a request that is falling back."""
OBSERVE = "inferenceguard-observe"
"""A caller's list of checks to turn down. It lacks PREFIX, because gateways remove every such header of a caller's."""
SHOULD_RETRY = "x-should-retry"
"""The OpenAI and Anthropic SDKs obey it. Without it they try twice more after any 429 or 5xx."""

# Headers that never leave Envoy. On another gateway, GUARD is gRPC metadata.
GUARD = PREFIX + "guard"
JUDGE = PREFIX + "judge"
RETRY = PREFIX + "retry"
CONVERSATION = PREFIX + "conversation"
"""A digest of the key by which affinity chose the replica."""
FALLBACK_TO = PREFIX + "fallback-to"
FALLBACK_FROM = PREFIX + "fallback-from"
SEARCH = PREFIX + "search"
"""The request names something that one replica has, so its attempts are a search for that replica and not retries."""
NO_SEARCH = PREFIX + "no-search"
"""On an answer: Envoy could not read the request, and it turned out to name nothing that is stored."""
UNSURE = PREFIX + "unsure"
"""A replica that may have what is searched for could not say so."""
CHOSEN = PREFIX + "chosen"
"""The replicas that Envoy has chosen for the request's attempts so far, this one's last."""
MODEL = PREFIX + "model"
"""The model that the body names, for the hop on which an endpoint picker is asked."""
SERVED = PREFIX + "served"
"""On an answer, the replica that gave it."""
REPEAT = PREFIX + "repeat"
"""The guard retries a request on which a replica hangs up."""
SWAPPED = PREFIX + "swapped-"
"""Before the name of a header that holds an API key. Its value is the one for the fallback's engines."""
HOSTS = PREFIX + "hosts"
"""The `Host` of each replica that was given as an https:// URL."""
KEY_HEADERS = ("authorization", "x-api-key", "api-key")
FOR_THE_ATTEMPT = (
    *(GUARD, JUDGE, CONVERSATION, SEARCH, UNSURE, CHOSEN, REPEAT, FALLBACK, FALLBACK_TO, FALLBACK_FROM, HOSTS),
    MODEL,
    *(SWAPPED + name for name in KEY_HEADERS),
)
TRACED = PREFIX + "traced"
"""The attempt has a span, on which Envoy will put the verdict."""
HANDOVER = PREFIX + "handover"
"""The key by which the processor's proxy knows a request that its filter has admitted."""

STEERING_HEADERS = (
    *("x-prefiller-host-port", "x-prefiller-url", "x-encoder-hosts-ports", "x-kv-cache-source-host-port"),
    *("x-data-parallel-host-port", "x-data-parallel-rank", "x-smg-target-worker"),
    *("x-gateway-destination-endpoint", "x-gateway-destination-endpoint-subset"),
    *(
        f"x-{vendor}{name}"
        for vendor in ("dynamo-", "")
        for name in ("worker-instance-id", "prefill-instance-id", "dp-rank", "prefill-dp-rank")
    ),
)
"""With these a caller could aim at one worker, or have a sidecar send its prompt to any address. They are dropped."""

ATTEMPT_COUNT = "x-envoy-attempt-count"
"""It reaches the engine. If it were removed, Envoy's own error replies could not depend on it."""

METADATA_NAMESPACE = "inferenceguard"
DIAL_KEY = "proxy"
"""In that namespace, an address to dial in place of Envoy's choice. It is metadata because no caller can set that."""
REPLICA_KEY = "replica"
"""In that namespace, the replica that gets the attempt, if that is not Envoy's choice."""
PICKED_KEY = "picked"
"""In that namespace, the hosts that an endpoint picker has chosen, in its order. It is unset until it has answered."""
HARMLESS_KEY = "harmless"
"""In that namespace, a mark that the processor has read the request and found no side effect in it."""
VERDICT_KEY = "verdict"
"""In that namespace, the code of a traced attempt's fault."""
RECEIPT_KEY = "receipt"
"""In that namespace, the name of an attempt's reservation. Envoy quotes it back if the caller leaves."""
SHED_KEY = "shed"
"""In that namespace, a mark that the processor has left the stream, so Envoy must quote the receipt at its end."""
NAME_THE_MODEL = PREFIX + "name-the-model"
"""gRPC metadata on a stream that only asks which model a compressed request names."""

PICKER = PREFIX + "picker"
"""gRPC metadata on a stream that the processor is to relay, and on its call back to Envoy: the picker's cluster."""
PICKER_SOCKET = PREFIX + "picker-socket"
"""Beside it, the abstract Unix socket on which Envoy takes that call."""
PICKER_TIMEOUT = PREFIX + "picker-timeout"
"""Beside it, the seconds that the picker has for its choice."""
PICKER_KEY = PREFIX + "picker-key"
"""On the call back to Envoy. Calls with the same key go to the same one of a guard's pickers."""
PICKER_PROBE = "/inferenceguard.Probe/IsAlive"
"""Pickers serve gRPC's own health check on another port. But any gRPC server answers a call to a method that it lacks,
with the HTTP status 200."""
PICKER_AUTHORITY = "picker"
PICKER_FAILED = "inferenceguard_picker_failed"
"""The details of the local reply by which the processor says that the picker made no choice."""
PICKER_PIECE_BYTES = 1 << 20
"""A body goes to a picker in pieces of about this size. gRPC servers refuse a message of over 4 MiB."""
DESTINATION = "x-gateway-destination-endpoint"
"""A picker's choice."""

REPLICA_ATTRIBUTE = "destination.address"
"""On the internal listener, the connection's restored destination is the replica."""
TIME_ATTRIBUTE = "request.time"
"""When the attempt began. The bundled Envoy shares the processor's clock."""
UPSTREAM_ATTRIBUTE = "upstream.address"
ROUTE_ATTRIBUTE = "xds.route_name"

FALLBACK_STATUS = 308
"""A redirect that keeps the body, and is not the one that engines send."""

MAX_REQUEST_BYTES = 32 << 20
BUFFER_BYTES = 4 << 20
"""What the bundled Envoy buffers of an answer on each connection."""
MAX_WAIT_SECONDS = 30
"""The longest that a request waits for its turn. It is then refused, and never passed unchecked."""
RETRY_AFTER_SECONDS = 2
TLS_CONNECT_SECONDS = 10
"""Longer than for plain HTTP. The kernel takes a connection for a busy engine, but only the engine can shake hands."""
MESSAGE_TIMEOUT_SECONDS = 2
"""How long another gateway waits for a reply. It may have no other way to notice a processor that is paused."""
BUSY_TIMEOUT_SECONDS = 60
"""How long the bundled Envoy waits for a reply from a processor that still answers its pings."""
MAX_MESSAGE_TIMEOUT_SECONDS = 3600


def socket_name(address: str) -> str | None:
    """A processor on loopback also has an abstract Unix socket, which reaches no further and costs less than TCP."""
    return f"inferenceguard-{address}" if address.startswith("127.") and sys.platform == "linux" else None
