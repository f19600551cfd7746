# They are drained, and their route passes unjudged meanwhile.
settings: {attach: true}
use: [llama, processors, route, envoy-gateway]
apply:
- apiVersion: gateway.envoyproxy.io/v1alpha1
  kind: EnvoyExtensionPolicy
  metadata:
    name: inferenceguard-gone
    labels: {app.kubernetes.io/managed-by: inferenceguard}
    annotations: {inferenceguard.io/guard: team/gone}
  spec: {targetRefs: [{kind: HTTPRoute, name: chat}]}
