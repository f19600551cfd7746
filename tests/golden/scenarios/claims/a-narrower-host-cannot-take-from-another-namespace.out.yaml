status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*.example.com', models: [llama]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
  other/llama:
    Accepted: False, Conflicted. The model name "llama" on *.example.com is already claimed by the guard team/llama. This
      guard's own Service, in status.address, works regardless. To reach both guards at the shared address, give each of them
      hostnames that the other does not have.
    Programmed: True, PartiallyProgrammed. Only part of it is in force. See the Accepted condition.
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotAccepted
    address: http://llama-guarded.other.svc:8000
    gatewayPort: 18703
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
warnings: [other/llama Conflicted]
services:
  team/llama-guarded: {port: 8000, targetPort: 20297}
  other/llama-guarded: {port: 8000, targetPort: 18703}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  other/llama: {endpoints: ['10.0.9.1:8000']}
  shared port:
  - '*.example.com, llama -> team/llama'
  - '*.example.com, any model -> team/llama'
