status:
  team/llama:
    Accepted: False, Invalid. Gateway edge/main is run by example.com/proxy, and a guard attaches only to Envoy Gateway, Istio
      and kgateway. If it is one of them, label GatewayClass main with inferenceguard.io/implementation set to one of envoy-gateway,
      istio, kgateway. Otherwise route to the bundled gateway's Service in place of targetRefs.
    Programmed: False, NotAccepted
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotAccepted
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
    ancestors:
      Gateway edge/main:
        Accepted: False, Invalid. Gateway edge/main is run by example.com/proxy, and a guard attaches only to Envoy Gateway,
          Istio and kgateway. If it is one of them, label GatewayClass main with inferenceguard.io/implementation set to one
          of envoy-gateway, istio, kgateway. Otherwise route to the bundled gateway's Service in place of targetRefs.
warnings: [team/llama Invalid]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds: {team/llama: {endpoints: ['10.0.0.1:8000']}}
