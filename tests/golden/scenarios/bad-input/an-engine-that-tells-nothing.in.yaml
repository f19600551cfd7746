# Each gap has a note with its fix.
use: [llama]
apply:
- kind: InferenceGuard
  metadata: {name: llama}
  status: {discovered: {service: "llama:8000", unauthorized: true}}
