# b is convicted and c is held. Both stay out while the Service is gone, and when it is back.
settings: {allow_readiness_gate: true}
steps:
- use: [four-addresses, gated-pair]
  apply: [{kind: InferenceGuard, metadata: {name: llama}, spec: {health: {interval: 5s}}}]
  engines: {a: healthy, b: healthy}
  wait: 5
- use: [gated-newcomer]
  engines: {b: garbage, c: garbage}
  wait: 30
- delete: [Service team/llama]
  wait: 5
- apply: [{kind: Service, metadata: {name: llama, uid: the-new-service}, spec: {selector: {app: llama}}}]
