# The older guard is edited to ask for a name that the newer one holds.
steps:
- use: [llama, other-llama]
  apply:
  - {kind: InferenceGuard, metadata: {name: old}}
  - {kind: InferenceGuard, metadata: {namespace: other, name: new}}
- apply:
  - {kind: InferenceGuard, metadata: {name: old}, spec: {model: {names: [old, new]}}}
