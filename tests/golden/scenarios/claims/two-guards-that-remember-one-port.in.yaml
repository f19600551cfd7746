# The older keeps it, and the other gets a new one.
use: [llama]
apply:
- kind: InferenceGuard
  metadata: {name: chat}
  status:
    gatewayPort: 12345
- kind: InferenceGuard
  metadata: {name: code}
  status:
    gatewayPort: 12345
