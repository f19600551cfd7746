# A fallback is looked for in the guard's own namespace. Two guards may name each other, since none is followed twice.
steps:
- use: [llama, other-llama]
  apply:
  - {kind: InferenceGuard, metadata: {namespace: other, name: big}}
  - {kind: InferenceGuard, metadata: {name: small}, spec: {fallback: {guard: big}, budget: {maxOutputTokens: 100}}}
- delete: [InferenceGuard other/big]
  apply:
  - {kind: InferenceGuard, metadata: {name: big}, spec: {fallback: {guard: small}}}
