status:
  team/llama:
    Accepted: True, Accepted
    Programmed: False, Pending. Asking the engine what it serves.
    Counting: Unknown, Pending. Waiting for the engine or a processor.
    Healthy: Unknown, Pending. Asking the engine what it serves.
    Ready: False, NotProgrammed
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [], since: '2026-01-01T00:00:04Z'}]
    readyReplicas: 1
    replicas: [llama-a Unverified]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, any model -> team/llama']
