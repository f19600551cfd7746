status:
  team/3.1-llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://ig-3-1-llama-27dbff62-guarded.team.svc:8000
    gatewayPort: 27557
    claims: [{hostname: '*', models: [3.1-llama]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
services: {team/ig-3-1-llama-27dbff62-guarded: {port: 8000, targetPort: 27557}}
xds:
  team/3.1-llama: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, any model -> team/3.1-llama']
