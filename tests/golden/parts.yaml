# Objects that scenarios share, by the name that their `use` gives.
llama:
- {kind: Service, metadata: {name: llama}}
- {kind: Pod, metadata: {name: llama-a}, status: {podIP: 10.0.0.1}}
- kind: EndpointSlice
  metadata: {name: llama, labels: {kubernetes.io/service-name: llama}}
  endpoints: [{addresses: [10.0.0.1], targetRef: {name: llama-a}}]
other-llama:
- {kind: Service, metadata: {namespace: other, name: llama}}
- {kind: Pod, metadata: {namespace: other, name: llama-a}, status: {podIP: 10.0.9.1}}
- kind: EndpointSlice
  metadata: {namespace: other, name: llama, labels: {kubernetes.io/service-name: llama}}
  endpoints: [{addresses: [10.0.9.1], targetRef: {name: llama-a}}]
guard:
- {kind: InferenceGuard, metadata: {name: llama}}
# A Service that selects whichever Pods have these four addresses.
four-addresses:
- {kind: Service, metadata: {name: llama}}
- kind: EndpointSlice
  metadata: {name: llama, labels: {kubernetes.io/service-name: llama}}
  endpoints: [{addresses: [10.0.0.1]}, {addresses: [10.0.0.2]}, {addresses: [10.0.0.3]}, {addresses: [10.0.0.4]}]
two-gateway-pods:
- kind: EndpointSlice
  metadata: {namespace: inferenceguard, name: gateway, labels: {kubernetes.io/service-name: inferenceguard-gateway}}
  endpoints:
  - {addresses: [10.1.0.1], targetRef: {name: gateway-a}, nodeName: node-a, zone: east}
  - {addresses: [10.1.0.2], conditions: {ready: false}}
processors:
- {kind: Service, metadata: {namespace: inferenceguard, name: inferenceguard-processor}}
- kind: EndpointSlice
  metadata: {namespace: inferenceguard, name: processor, labels: {kubernetes.io/service-name: inferenceguard-processor}}
  endpoints: [{addresses: [10.1.0.1]}]
# The route `chat`, with the rules `big` and `small`, on a Gateway whose class is one of those below.
route:
- apiVersion: gateway.networking.k8s.io/v1
  kind: Gateway
  metadata: {namespace: edge, name: main}
  spec: {gatewayClassName: main, listeners: [{name: http, port: 80, protocol: HTTP}]}
- apiVersion: gateway.networking.k8s.io/v1
  kind: HTTPRoute
  metadata: {name: chat}
  spec:
    parentRefs: [{namespace: edge, name: main}]
    rules:
    - {name: big, matches: [{path: {type: PathPrefix, value: /}}], backendRefs: [{kind: Service, name: llama}]}
    - {name: small, matches: [{path: {type: PathPrefix, value: /v1}}], backendRefs: [{kind: Service, name: llama}]}
  status:
    parents: [{parentRef: {namespace: edge, name: main}, conditions: [{type: Accepted, status: "True"}]}]
envoy-gateway:
- apiVersion: gateway.networking.k8s.io/v1
  kind: GatewayClass
  metadata: {name: main}
  spec: {controllerName: gateway.envoyproxy.io/gatewayclass-controller}
- apiVersion: gateway.envoyproxy.io/v1alpha1
  kind: ClientTrafficPolicy
  metadata: {namespace: edge, name: buffers}
  spec:
    targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: main}]
    connection: {bufferLimit: 32Mi}
    http2: {initialStreamWindowSize: 32Mi}
istio:
- apiVersion: gateway.networking.k8s.io/v1
  kind: GatewayClass
  metadata: {name: main}
  spec: {controllerName: istio.io/gateway-controller}
kgateway:
- apiVersion: gateway.networking.k8s.io/v1
  kind: GatewayClass
  metadata: {name: main}
  spec: {controllerName: kgateway.dev/kgateway}
attached-guard:
- {kind: InferenceGuard, metadata: {name: llama}, spec: {targetRefs: [{name: chat}]}}
# Pods with the readiness gate, for `four-addresses`. The Service selects them.
gated-pair:
- {kind: Service, metadata: {name: llama}, spec: {selector: {app: llama}}}
- kind: Pod
  metadata: {name: a, labels: {app: llama}}
  spec: {readinessGates: [{conditionType: inferenceguard.io/verified}]}
  status: {podIP: 10.0.0.1, conditions: [{type: ContainersReady, status: "True"}]}
- kind: Pod
  metadata: {name: b, labels: {app: llama}}
  spec: {readinessGates: [{conditionType: inferenceguard.io/verified}]}
  status: {podIP: 10.0.0.2, conditions: [{type: ContainersReady, status: "True"}]}
gated-newcomer:
- kind: Pod
  metadata: {name: c, labels: {app: llama}}
  spec: {readinessGates: [{conditionType: inferenceguard.io/verified}]}
  status: {podIP: 10.0.0.3, conditions: [{type: ContainersReady, status: "True"}]}
