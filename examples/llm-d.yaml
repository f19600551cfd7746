# Three vLLM replicas in an InferencePool, with llm-d's endpoint picker. The picker chooses among the sound replicas, and
# the guard retries. If llm-d's chart has made your pool and its picker, you need only the guard.
# Send requests to http://qwen-pool-guarded:8000.
apiVersion: inferenceguard.io/v1alpha1
kind: InferenceGuard
metadata: {name: qwen-pool}
spec:
  backend: {inferencePool: {name: qwen-pool}}
---
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata: {name: qwen-pool}
spec:
  selector:
    matchLabels: {app: qwen-pool}
  targetPorts: [{number: 8000}]
  endpointPickerRef:
    name: qwen-pool-epp
    port: {number: 9002}
    failureMode: FailOpen  # While the picker is down, the guard balances by itself.
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: qwen-pool}
spec:
  replicas: 3
  selector:
    matchLabels: {app: qwen-pool}
  template:
    metadata:
      labels: {app: qwen-pool}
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
---
apiVersion: v1
kind: Service
metadata: {name: qwen-pool-epp}
spec:
  selector: {app: qwen-pool-epp}
  ports:
  - {name: grpc, port: 9002}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: qwen-pool-epp}
spec:
  selector:
    matchLabels: {app: qwen-pool-epp}
  template:
    metadata:
      labels: {app: qwen-pool-epp}
    spec:
      serviceAccountName: qwen-pool-epp
      terminationGracePeriodSeconds: 300  # Answers pass through the picker, so its exit cuts those that are open.
      containers:
      - name: epp
        image: registry.example.com/llm-d/llm-d-router-endpoint-picker:v0.10.0  # Your copy of llm-d's image.
        args: [--pool-name=qwen-pool, --tracing=false, --enable-pprof=false]
        env:
        - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        ports:
        - {name: grpc, containerPort: 9002}
        readinessProbe:
          grpc: {port: 9003, service: readiness}
        livenessProbe:  # Requests that a frozen picker already has wait until it is ended.
          grpc: {port: 9003, service: liveness}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: qwen-pool-epp}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: qwen-pool-epp}
rules:
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [inference.networking.k8s.io], resources: [inferencepools], verbs: [get, list, watch]}
- apiGroups: [llm-d.ai, inference.networking.x-k8s.io]
  resources: [inferenceobjectives, inferencemodelrewrites]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: qwen-pool-epp}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: qwen-pool-epp}
subjects:
- {kind: ServiceAccount, name: qwen-pool-epp}
