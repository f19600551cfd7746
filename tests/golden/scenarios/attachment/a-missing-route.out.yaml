status:
  team/llama:
    Accepted: False, TargetNotFound. HTTPRoute team/nowhere does not exist. Create it, or correct targetRefs.
    Programmed: True, PartiallyProgrammed. Only part of it is in force. See the Accepted condition.
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotAccepted
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
    ancestors:
      HTTPRoute team/nowhere:
        Accepted: False, TargetNotFound. HTTPRoute team/nowhere does not exist. Create it, or correct targetRefs.
      Gateway edge/main:
        Accepted: True, Accepted
        Programmed: True, Programmed
        Limited: True, NoRetryOrQuarantine
warnings: [team/llama TargetNotFound]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
attached: [ReferenceGrant in inferenceguard, EnvoyExtensionPolicy in team on chat]
xds:
  team/llama:
    endpoints: ['10.0.0.1:8000']
    routes: ['httproute/team/chat/rule/(?:\d+)/match/-?\d+/.*']
