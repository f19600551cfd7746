status:
  team/big:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://big-guarded.team.svc:8000
    gatewayPort: 12828
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
    ancestors:
      Gateway edge/main:
        Accepted: True, Accepted
        Programmed: True, Programmed
        Limited: True, NoRetryOrQuarantine
  team/small:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://small-guarded.team.svc:8000
    gatewayPort: 11877
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
    ancestors:
      Gateway edge/main:
        Accepted: True, Accepted
        Programmed: True, Programmed
        Limited: True, NoRetryOrQuarantine
services:
  team/big-guarded: {port: 8000, targetPort: 12828}
  team/small-guarded: {port: 8000, targetPort: 11877}
attached:
- ReferenceGrant in inferenceguard
- ReferenceGrant in inferenceguard
- EnvoyExtensionPolicy in team on chat#big
- EnvoyExtensionPolicy in team on chat#small
xds:
  team/big:
    endpoints: ['10.0.0.1:8000']
    routes: ['httproute/team/chat/rule/(?:0)/match/-?\d+/.*']
  team/small:
    endpoints: ['10.0.0.1:8000']
    routes: ['httproute/team/chat/rule/(?:1)/match/-?\d+/.*']
