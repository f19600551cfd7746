status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: Unknown, Pending. Waiting for the engine or a processor.
    Healthy: False, NoReplicas
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: []}]
    readyReplicas: 0
    notes:
    - No ready Pod of the Service leads a group, so requests get a 503. If others serve, set inferenceguard.io/serves.
    replicas: [big-0 NotReady]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: []}
  shared port: ['any host, any model -> team/llama']
