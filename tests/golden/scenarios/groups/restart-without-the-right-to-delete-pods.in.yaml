# The guard is accepted, with a note.
use: [llama]
apply:
- {kind: InferenceGuard, metadata: {name: llama}, spec: {health: {action: Restart}}}
