status:
  team/chat:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://chat-guarded.team.svc:8000
    gatewayPort: 12761
    claims: [{hostname: '*', models: [chat]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
  team/code:
    Accepted: True, Accepted
    Programmed: 'False, Refused. The data plane refused the configuration: guard/team/code: A processor cannot read model.engine.'
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: False, NotProgrammed
    address: http://code-guarded.team.svc:8000
    gatewayPort: 22041
    claims: [{hostname: '*', models: [code]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
warnings: [team/code Refused]
services:
  team/chat-guarded: {port: 8000, targetPort: 12761}
  team/code-guarded: {port: 8000, targetPort: 22041}
xds:
  team/chat: {endpoints: ['10.0.0.1:8000']}
  team/code: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, chat -> team/chat', 'any host, code -> team/code']
