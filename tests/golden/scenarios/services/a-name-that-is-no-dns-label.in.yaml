# The Service gets a name that is one.
use: [llama]
apply:
- {kind: InferenceGuard, metadata: {name: 3.1-llama}}
