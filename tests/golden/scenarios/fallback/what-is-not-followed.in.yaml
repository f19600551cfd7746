# Only `asleep` falls back, and at once. The others name themselves, only observe, or name a guard with no replica.
use: [llama, guard]
apply:
- {kind: Service, metadata: {name: empty}}
- kind: InferenceGuard
  metadata: {name: asleep}
  spec: {backend: {service: {name: empty, port: 8000}}, model: {names: [asleep]}, fallback: {guard: llama}}
- {kind: InferenceGuard, metadata: {name: itself}, spec: {fallback: {guard: itself}}}
- {kind: InferenceGuard, metadata: {name: observer}, spec: {mode: Observe, fallback: {guard: llama}}}
- {kind: InferenceGuard, metadata: {name: hopeful}, spec: {fallback: {guard: asleep}}}
