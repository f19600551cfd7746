# Names conflict only on the same host.
use: [llama, other-llama]
apply:
- {kind: InferenceGuard, metadata: {name: llama}, spec: {hostnames: [a.example.com]}}
- {kind: InferenceGuard, metadata: {namespace: other, name: llama}, spec: {hostnames: [b.example.com]}}
