# NeMo Export-Deploy, which answers a request that is over its limit with an empty 200. The guard makes that a 400.
# It needs a PersistentVolumeClaim named checkpoints that holds the Megatron checkpoint.
# Send requests to http://nemo-guarded:1024/v1/chat/completions/.
apiVersion: inferenceguard.io/v1alpha1
kind: InferenceGuard
metadata: {name: nemo}
spec:
  backend: {service: {name: nemo, port: 1024}}
  model:
    # The engine's own is inside the checkpoint. This one is gated, so it needs the chart's tokenizers.hubTokenSecret.
    tokenizer: meta-llama/Llama-3.1-8B-Instruct
---
apiVersion: v1
kind: Service
metadata: {name: nemo}
spec:
  selector: {app: nemo}
  ports:
  - {name: http, port: 1024}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nemo}
spec:
  replicas: 2
  selector:
    matchLabels: {app: nemo}
  template:
    metadata:
      labels: {app: nemo}
    spec:
      containers:
      - name: nemo
        image: registry.example.com/nvidia/nemo:26.04.00  # Your copy of NVIDIA's NeMo Framework image.
        command: [python, /opt/Export-Deploy/scripts/deploy/nlp/deploy_ray_inframework.py]
        args:
        - --megatron_checkpoint=/checkpoints/llama-3.1-8b-instruct
        - --model_id=llama-nemo
        - --inference_max_seq_length=4096  # It needs Export-Deploy 0.4.0, of February 2026, or later.
        - --num_gpus=1
        - --host=0.0.0.0
        - --port=1024
        ports:
        - {name: http, containerPort: 1024}
        readinessProbe:
          httpGet: {path: /v1/health, port: http}
        resources:
          limits: {nvidia.com/gpu: 1}
        volumeMounts:
        - {name: checkpoints, mountPath: /checkpoints, readOnly: true}
        - {name: shm, mountPath: /dev/shm}
      volumes:
      - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
      - {name: shm, emptyDir: {medium: Memory}}
