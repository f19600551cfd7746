# Two vLLM replicas of one GPU each. The guard asks them for the model's name, limit and tokenizer.
# Send requests to http://qwen-guarded:8000.
apiVersion: inferenceguard.io/v1alpha1
kind: InferenceGuard
metadata: {name: qwen}
spec:
  backend: {service: {name: qwen, port: 8000}}
---
apiVersion: v1
kind: Service
metadata: {name: qwen}
spec:
  selector: {app: qwen}
  ports:
  - {name: http, port: 8000}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: qwen}
spec:
  replicas: 2  # A retry and a quarantine both need a second one.
  selector:
    matchLabels: {app: qwen}
  template:
    metadata:
      labels: {app: qwen}
    spec:
      enableServiceLinks: false
      containers:
      - name: vllm
        image: vllm/vllm-openai:v0.35.0
        command: [vllm, serve, Qwen/Qwen2.5-7B-Instruct]
        args: [--max-model-len=32768, --enable-auto-tool-choice, --tool-call-parser=hermes]
        ports:
        - {name: http, containerPort: 8000}
        readinessProbe:
          httpGet: {path: /health, port: http}
        resources:
          limits: {nvidia.com/gpu: 1}
        volumeMounts:
        - {name: shm, mountPath: /dev/shm}
      volumes:
      - {name: shm, emptyDir: {medium: Memory}}
