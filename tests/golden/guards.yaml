# The input of guards.rendered.yaml: one guard that is chosen by model, and one with a host to itself.
apiVersion: inferenceguard.io/v1alpha1
kind: InferenceGuard
metadata: {name: llama, namespace: chat}
spec:
  backend: {service: {name: llama, port: 8000}}
status:
  discovered: {service: "llama:8000", names: [llama, llama-lora], contextLength: 8192, engine: vLLM}
---
apiVersion: inferenceguard.io/v1alpha1
kind: InferenceGuard
metadata: {name: coder, namespace: chat}
spec:
  backend: {service: {name: coder, port: 30000}, extraPaths: [/tokenize]}
  hostnames: [code.example.com]
  failurePolicy: FailClosed
  model: {names: [coder], tokenizer: example/coder, contextLength: 32768, engine: SGLang}
  responses: {retries: 2, timeout: 10m}
