# Every field of the latest release's spec, but for a few that have guards of their own in rigs/node/upgrade.py.
backend:
  service: {name: llama, port: 8000}
  apiKeySecretRef: {name: engine, key: token}
  extraPaths: [/echo]
hostnames: [llm.example.com, inferenceguard-gateway.inferenceguard.svc]
mode: Enforce
failurePolicy: FailClosed
routing: RoundRobin
model:
  names: [tides]
  tokenizer: /tokenizers
  chatTemplate: "{% for message in messages %}{{ message.content }}{% endfor %}"
  contextLength: 2048
  engine: vLLM
budget: {onOverflow: Reject, minOutputTokens: 8, maxOutputTokens: 1500}
responses:
  watch: WholeStream
  retries: 2
  firstOutputTimeout: 200s
  idleTimeout: 100s
  timeout: 30m
  logExcerpts: true
  callersMayObserve: [invalid_json]
  checks: {invalid_json: Enforce, degenerate_output: "Off", token_loop: Observe}
health:
  action: Restart
  interval: 30s
  failureThreshold: 4
  successThreshold: 2
  maxQuarantined: 50%
  maxRestartsPerHour: 2
  whenAllFail: Reject
  agreement: Enforce
  canaries:
  - name: moon
    path: /v1/chat/completions
    request: {messages: [{role: user, content: "Why do tides change?"}]}
    repeat: 2
    expect: {matches: moon}
  - name: tide-table  # The stand-in engine calls no tools, so requests with tools are refused.
    request:
      messages: [{role: user, content: "When is high tide?"}]
      tools: [{type: function, function: {name: tide_table, parameters: {type: object}}}]
    expect: {toolCall: tide_table}
quotas:
- name: teams
  key: {header: x-team}
  tokens: 1000000
  per: 1h
  overrides: {small: 200}
  onMissingKey: Shared
