status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: 'False, ReplicasQuarantined. Bad groups: 1 of 2. a: Its annotation keeps it out of rotation.'
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [a Quarantined, b Failing]
warnings: [team/llama Quarantined, team/a Quarantined]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.2:8000']}
  shared port: ['any host, any model -> team/llama']
