# KServe's LLMInferenceService makes the replicas, an endpoint picker and the InferencePool NAME-inference-pool.
# It has no route here, since KServe's own would lead straight to the pool. Point yours at the guard's Service.
# Send requests to http://qwen-kserve-guarded:8000.
apiVersion: inferenceguard.io/v1alpha1
kind: InferenceGuard
metadata: {name: qwen-kserve}
spec:
  backend:
    inferencePool: {name: qwen-kserve-inference-pool}
    # If KServe has enableLLMInferenceServiceTLS on, add `tls`, with the authority and the name of its certificates.
  model:
    tokenizer: Qwen/Qwen2.5-7B-Instruct  # The engine knows its model only as the folder /mnt/models.
---
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata: {name: qwen-kserve}
spec:
  model: {uri: "hf://Qwen/Qwen2.5-7B-Instruct", name: Qwen/Qwen2.5-7B-Instruct}
  replicas: 3
  router:
    scheduler: {}
  template:
    containers:
    - name: main
      resources:
        limits: {nvidia.com/gpu: 1}
