# The annotation that `inferenceguard detach` leaves removes everything.
settings: {attach: true}
steps:
- use: [llama, processors, route, envoy-gateway, attached-guard]
- apply:
  - kind: Service
    metadata: {namespace: inferenceguard, name: inferenceguard-processor, annotations: {inferenceguard.io/detached: "true"}}
