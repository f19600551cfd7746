# DJL Serving (LMI). It does not tell its limit, so the guard reads OPTION_MAX_MODEL_LEN from the Pods.
# A serving.properties file overrides those variables unseen: with one, set spec.model.contextLength.
# Send requests to http://lmi-guarded:8080, at /v1/chat/completions or /invocations.
apiVersion: inferenceguard.io/v1alpha1
kind: InferenceGuard
metadata: {name: lmi}
spec:
  backend: {service: {name: lmi, port: 8080}}
---
apiVersion: v1
kind: Service
metadata: {name: lmi}
spec:
  selector: {app: lmi}
  ports:
  - {name: http, port: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: lmi}
spec:
  replicas: 2
  selector:
    matchLabels: {app: lmi}
  template:
    metadata:
      labels: {app: lmi}
    spec:
      containers:
      - name: djl
        image: deepjavalibrary/djl-serving:0.35.0-lmi  # Before 0.35, the served name also needs OPTION_ASYNC_MODE.
        env:
        - {name: HF_MODEL_ID, value: Qwen/Qwen2.5-7B-Instruct}
        - {name: OPTION_SERVED_MODEL_NAME, value: qwen-lmi}
        - {name: OPTION_MAX_MODEL_LEN, value: "8192"}  # On Neuron it is OPTION_N_POSITIONS, which is 128 unless set.
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /ping, port: http}
        resources:
          limits: {nvidia.com/gpu: 1}
        volumeMounts:
        - {name: shm, mountPath: /dev/shm}
      volumes:
      - {name: shm, emptyDir: {medium: Memory}}
