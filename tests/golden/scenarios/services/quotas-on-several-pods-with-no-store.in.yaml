# The note gives the number of pods.
use: [llama, two-gateway-pods]
apply:
- kind: InferenceGuard
  metadata: {name: llama}
  spec: {quotas: [{name: daily, key: {header: x-team}, tokens: 1000, per: 24h}]}
