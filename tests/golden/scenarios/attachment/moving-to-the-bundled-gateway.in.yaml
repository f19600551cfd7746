# The old routes pass new requests through the drain, and stay known for 30 s more.
settings: {attach: true}
steps:
- use: [llama, processors, route, envoy-gateway, attached-guard]
- apply:
  - {kind: InferenceGuard, metadata: {name: llama}, spec: {targetRefs: []}}
- seconds: 71
- seconds: 31
