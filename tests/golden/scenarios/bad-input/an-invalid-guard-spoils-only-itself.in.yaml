# The other guard is served.
use: [llama, guard]
apply:
- {kind: InferenceGuard, metadata: {name: bad}, spec: {budget: {maxOutputTokens: 8}}}
