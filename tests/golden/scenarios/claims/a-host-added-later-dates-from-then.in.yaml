# The added host has a time of its own, so the age of the guard does not help it.
steps:
- use: [llama]
  apply:
  - {kind: InferenceGuard, metadata: {name: llama}, spec: {hostnames: [a.example.com]}}
- seconds: 3600
  apply:
  - {kind: InferenceGuard, metadata: {name: llama}, spec: {hostnames: [a.example.com, b.example.com]}}
