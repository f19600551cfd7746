# The spec has the last word on names and the context length.
use: [llama]
apply:
- {kind: InferenceGuard, metadata: {name: llama}, spec: {model: {names: [alias], contextLength: 2048}}}
