# The newer guard keeps its other name and its own Service.
use: [llama, other-llama]
apply:
- {kind: InferenceGuard, metadata: {name: llama}}
- {kind: InferenceGuard, metadata: {namespace: other, name: llama}, spec: {model: {names: [llama, spare]}}}
