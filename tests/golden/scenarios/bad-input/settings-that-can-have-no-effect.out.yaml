status:
  team/on-ollama:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://on-ollama-guarded.team.svc:8000
    gatewayPort: 14061
    claims: [{hostname: '*', models: [a]}]
    readyReplicas: 1
    contextLength: 4096
    notes:
    - responses.resume has no effect, because Ollama cannot go on with another replica's answer.
    - model.chatTemplate has no effect, because Ollama renders chats with templates of its own.
    replicas: [llama-a Unverified]
  team/on-nemo:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://on-nemo-guarded.team.svc:8000
    gatewayPort: 22349
    claims: [{hostname: '*', models: [b]}]
    readyReplicas: 1
    contextLength: 4096
    notes:
    - The check prompt_truncated has no effect, because NeMo does not say how much it has read.
    replicas: [llama-a Unverified]
  team/on-vllm:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://on-vllm-guarded.team.svc:8000
    gatewayPort: 14800
    claims: [{hostname: '*', models: [c]}]
    readyReplicas: 1
    contextLength: 4096
    replicas: [llama-a Unverified]
  team/at-odds:
    Accepted: True, Accepted
    Programmed: True, Programmed
    Counting: True, Exact
    Healthy: Unknown, NoCanaryPassed
    Ready: True, Ready
    address: http://at-odds-guarded.team.svc:8000
    gatewayPort: 20338
    claims: [{hostname: '*', models: [d]}]
    readyReplicas: 1
    contextLength: 4096
    notes:
    - Each resume uses a retry, so with responses.retries at 0, responses.resume has no effect.
    - responses.resume has no effect unless responses.checks enforces incomplete_response.
    - A stream that may be resumed is watched whole, so responses.watch FirstOutput has no effect.
    replicas: [llama-a Unverified]
services:
  team/on-ollama-guarded: {port: 8000, targetPort: 14061}
  team/on-nemo-guarded: {port: 8000, targetPort: 22349}
  team/on-vllm-guarded: {port: 8000, targetPort: 14800}
  team/at-odds-guarded: {port: 8000, targetPort: 20338}
xds:
  team/on-ollama: {endpoints: ['10.0.0.1:8000']}
  team/on-nemo: {endpoints: ['10.0.0.1:8000']}
  team/on-vllm: {endpoints: ['10.0.0.1:8000']}
  team/at-odds: {endpoints: ['10.0.0.1:8000']}
  shared port:
  - any host, a -> team/on-ollama
  - any host, b -> team/on-nemo
  - any host, c -> team/on-vllm
  - any host, d -> team/at-odds
