status:
  team/wide:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://wide-guarded.team.svc:8000
    gatewayPort: 12515
    claims: [{hostname: '*.example.com', models: [llama]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
  team/narrow:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://narrow-guarded.team.svc:8000
    gatewayPort: 22698
    claims: [{hostname: a.example.com, models: [llama]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
services:
  team/wide-guarded: {port: 8000, targetPort: 12515}
  team/narrow-guarded: {port: 8000, targetPort: 22698}
xds:
  team/wide: {endpoints: ['10.0.0.1:8000']}
  team/narrow: {endpoints: ['10.0.0.1:8000']}
  shared port:
  - a.example.com, llama -> team/narrow
  - '*.example.com, llama -> team/wide'
  - a.example.com, any model -> team/narrow
  - '*.example.com, any model -> team/wide'
