# Neither asks for a name or a host, so both are Ready. The advice in the note then lets both use the shared address.
steps:
- use: [llama, other-llama]
  apply:
  - {kind: InferenceGuard, metadata: {name: llama}}
  - {kind: InferenceGuard, metadata: {namespace: other, name: llama}}
- apply:
  - {kind: InferenceGuard, metadata: {name: llama}, spec: {hostnames: [team.example]}}
  - {kind: InferenceGuard, metadata: {namespace: other, name: llama}, spec: {hostnames: [other.example]}}
