status:
  team/llama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    gatewayPort: 20297
    claims: [{hostname: '*', models: [llama]}]
    readyReplicas: 1
    contextLength: 4096
    notes: ['The guard''s Service was refused, so it has no address: exceeded quota']
    replicas: [llama-a Unverified]
xds:
  team/llama: {endpoints: ['10.0.0.1:8000']}
  shared port: ['any host, any model -> team/llama']
