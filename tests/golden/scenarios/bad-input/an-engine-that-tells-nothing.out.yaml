status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [], since: '2026-01-01T00:00:04Z'}]
    readyReplicas: 1
    notes:
    - The engine refused our questions. Give its API key in backend.apiKeySecretRef.
    - The context length is not known, so overflows are not caught. Set model.contextLength.
    - No model name is known, so a shared host cannot choose this guard. Set model.names.
    replicas: [llama-a Unverified]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, any model -> team/llama']
