status:
  team/chat:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://chat-guarded.team.svc:8000
    gatewayPort: 12345
    claims: [{hostname: '*', models: [chat], since: '2026-01-01T00:00:05Z'}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
  team/code:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://code-guarded.team.svc:8000
    gatewayPort: 22041
    claims: [{hostname: '*', models: [code], since: '2026-01-01T00:00:05Z'}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
services:
  team/chat-guarded: {port: 8000, targetPort: 12345}
  team/code-guarded: {port: 8000, targetPort: 22041}
xds:
  team/chat: {endpoints: ['10.0.0.1:8000']}
  team/code: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, chat -> team/chat', 'any host, code -> team/code']
