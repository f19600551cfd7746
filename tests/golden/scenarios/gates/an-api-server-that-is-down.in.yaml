# Canaries go on, so b leaves the bundled gateway at once. Its gate closes when the API server is back.
settings: {allow_readiness_gate: true}
steps:
- use: [four-addresses, gated-pair]
  apply: [{kind: InferenceGuard, metadata: {name: llama}, spec: {health: {interval: 5s}}}]
  engines: {a: healthy, b: healthy}
  wait: 5
- outage: true
  engines: {b: garbage}
  wait: 40
- wait: 3
