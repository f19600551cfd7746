# b is convicted and c is held. Both stay out while the Service and the guard disagree, and afterwards.
settings: {allow_readiness_gate: true}
steps:
- use: [four-addresses, gated-pair]
  apply: [{kind: InferenceGuard, metadata: {name: llama}, spec: {health: {interval: 5s}}}]
  engines: {a: healthy, b: healthy}
  wait: 5
- use: [gated-newcomer]
  engines: {b: garbage, c: garbage}
  wait: 30
- apply: [{kind: Service, metadata: {name: llama}, spec: {ports: [{port: 80}]}}]
  wait: 5
- apply: [{kind: InferenceGuard, metadata: {name: llama}, spec: {backend: {service: {name: llama, port: 80}}}}]
