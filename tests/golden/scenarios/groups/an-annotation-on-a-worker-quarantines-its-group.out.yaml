status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: 'False, ReplicasQuarantined. Bad groups: 1 of 2. big-0: Its annotation keeps it out of rotation.'
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [big-0 Quarantined, big-1 Unverified]
warnings: [team/llama Quarantined, team/big-0 Quarantined]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.3:8000']}
  shared port: ['any host, any model -> team/llama']
