# The older guard keeps the route.
settings: {attach: true}
use: [llama, processors, route, envoy-gateway, attached-guard]
apply:
- {kind: InferenceGuard, metadata: {name: newer}, spec: {targetRefs: [{name: chat}]}}
