status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
    ancestors:
      Gateway edge/main:
        Accepted: True, Accepted
        Programmed: True, Programmed
        Limited: True, NoRetryOrQuarantine
  team/newer:
    Accepted: False, Conflicted. InferenceGuard team/llama is older and already targets HTTPRoute chat. Remove one of the
      two targets, or give each guard a rule of its own with sectionName.
    Programmed: False, NotAccepted
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotAccepted
    address: http://newer-guarded.team.svc:8000
    gatewayPort: 17489
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
    ancestors:
      Gateway edge/main:
        Accepted: False, Conflicted. InferenceGuard team/llama is older and already targets HTTPRoute chat. Remove one of
          the two targets, or give each guard a rule of its own with sectionName.
warnings: [team/newer Conflicted]
services:
  team/llama-guarded: {port: 8000, targetPort: 20297}
  team/newer-guarded: {port: 8000, targetPort: 17489}
attached: [ReferenceGrant in inferenceguard, EnvoyExtensionPolicy in team on chat]
xds:
  team/llama:
    endpoints: ['10.0.0.1:8000']
    routes: ['httproute/team/chat/rule/(?:\d+)/match/-?\d+/.*']
  team/newer: {endpoints: ['10.0.0.1:8000']}
