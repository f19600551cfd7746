# The old routes stay known for 30 s.
settings: {attach: true}
steps:
- use: [llama, processors, route, envoy-gateway, attached-guard]
- apply:
  - {kind: InferenceGuard, metadata: {name: llama}, spec: {targetRefs: []}}
- seconds: 31
