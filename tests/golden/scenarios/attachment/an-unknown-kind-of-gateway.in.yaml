# Nothing is written, and the message says what to do instead.
settings: {attach: true}
use: [llama, processors, route, istio, attached-guard]
apply:
- {kind: GatewayClass, metadata: {name: main}, spec: {controllerName: example.com/proxy}}
