# The guard that was refused gets the name once its holder is gone.
steps:
- use: [llama, other-llama]
  apply:
  - {kind: InferenceGuard, metadata: {name: llama}}
  - {kind: InferenceGuard, metadata: {namespace: other, name: llama}}
- delete: [InferenceGuard team/llama]
