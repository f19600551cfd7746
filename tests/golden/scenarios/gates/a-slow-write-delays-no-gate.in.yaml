# The writes of status, and of the guard's own Service, are still on their way when the gate opens.
settings: {allow_readiness_gate: true}
steps:
- use: [four-addresses, gated-pair]
  apply: [{kind: InferenceGuard, metadata: {name: llama}, spec: {health: {interval: 5s}}}]
  engines: {a: healthy, b: healthy}
  wait: 5
- use: [gated-newcomer]
  delete: [Service team/llama-guarded]
  slow: {Service: 30, InferenceGuard: 30, Event: 30}
- engines: {c: healthy}
  slow: {Service: 30, InferenceGuard: 30, Event: 30}
  wait: 3
