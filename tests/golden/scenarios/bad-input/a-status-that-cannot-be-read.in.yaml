# What another version wrote is dropped, and the engine is asked again.
use: [llama]
apply:
- kind: InferenceGuard
  metadata: {name: llama}
  status: {discovered: {service: "llama:8000", engine: FromTheFuture}, health: {groups: nonsense}}
