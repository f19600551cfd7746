status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: 'False, ReplicasFailing. Bad groups: 1 of 2. b: It failed. It stays in rotation because the mode is Observe.'
    Ready: True, Ready
    address: http://llama-guarded.team.svc:8000
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama], since: '2026-01-01T00:00:05Z'}]
    readyReplicas: 2
    contextLength: 4096
    replicas: [a Unverified, b Failing]
services: {team/llama-guarded: {port: 8000, targetPort: 20297}}
xds:
  team/llama: {endpoints: ['10.0.0.1:8000', '10.0.0.2:8000'], enforce: false}
  shared port: ['any host, any model -> team/llama']
