# The exact host would draw requests away from the wildcard.
use: [llama, other-llama]
apply:
- {kind: InferenceGuard, metadata: {name: llama}, spec: {hostnames: ["*.example.com"]}}
- {kind: InferenceGuard, metadata: {namespace: other, name: llama}, spec: {hostnames: [a.example.com]}}
