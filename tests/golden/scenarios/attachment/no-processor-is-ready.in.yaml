# A policy written now would fail the route, so it waits.
settings: {attach: true}
use: [llama, processors, route, envoy-gateway, attached-guard]
delete: [EndpointSlice inferenceguard/processor]
