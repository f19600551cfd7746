# One target is missing, and the other is attached all the same.
settings: {attach: true}
use: [llama, processors, route, envoy-gateway]
apply:
- {kind: InferenceGuard, metadata: {name: llama}, spec: {targetRefs: [{name: chat}, {name: nowhere}]}}
