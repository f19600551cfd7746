# The older guard claims nothing, so the allowed one gets the name.
settings: {allowed_namespaces: [team*]}
use: [llama, other-llama]
apply:
- {kind: InferenceGuard, metadata: {namespace: other, name: llama}}
- {kind: InferenceGuard, metadata: {name: llama}}
