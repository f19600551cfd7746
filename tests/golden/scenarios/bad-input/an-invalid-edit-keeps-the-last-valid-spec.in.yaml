# Traffic goes on as before.
steps:
- use: [llama, guard]
- apply:
  - {kind: InferenceGuard, metadata: {name: llama}, spec: {mode: Audit}}
