status:
  team/llama:
    Accepted: True, Accepted
    Programmed: False, Rejected. The CRD envoyextensionpolicies.gateway.envoyproxy.io is not installed. Install it with your
      gateway.
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotProgrammed
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
    ancestors:
      Gateway edge/main:
        Accepted: True, Accepted
        Programmed: False, Reconciling. ReferenceGrant inferenceguard/inferenceguard-llama-dbb07437a55f has yet to be written.
        Limited: True, NoRetryOrQuarantine
warnings: [team/llama Rejected]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama:
    endpoints: ['10.0.0.1:8000']
    routes: ['httproute/team/chat/rule/(?:\d+)/match/-?\d+/.*']
