# The slice lists them all, ready or not, and goes with the guard.
steps:
- use: [llama, guard, two-gateway-pods]
- delete: [InferenceGuard team/llama]
