status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama]}]
    readyReplicas: 2
    contextLength: 4096
    replicas: [big-0 Unverified gpu-1 gpu-2, big-1 Unverified gpu-3 gpu-4]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000', '10.0.0.3:8000']}
  shared port: ['any host, any model -> team/llama']
