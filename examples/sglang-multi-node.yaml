# Three SGLang replicas, each of two nodes with eight GPUs. It needs the LeaderWorkerSet controller.
# A group that answers wrongly is taken out of rotation and restarted, which needs the chart's operator.allowRestart.
# Send requests to http://deepseek-guarded:30000.
apiVersion: inferenceguard.io/v1alpha1
kind: InferenceGuard
metadata: {name: deepseek}
spec:
  backend: {service: {name: deepseek-leader, port: 30000}}
  health:
    action: Restart
    maxRestartsPerHour: 1
    whenAllFail: Reject
---
apiVersion: v1
kind: Service
metadata: {name: deepseek-leader}  # The controller makes a headless Service named deepseek.
spec:
  selector:
    leaderworkerset.sigs.k8s.io/name: deepseek
    leaderworkerset.sigs.k8s.io/worker-index: "0"
  ports:
  - {name: http, port: 30000}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: deepseek}
spec:
  replicas: 3
  leaderWorkerTemplate:
    size: 2
    restartPolicy: RecreateGroupOnPodRestart
    workerTemplate:  # With no leaderTemplate, the leader uses this one too.
      spec:
        containers:
        - name: sglang
          image: lmsysorg/sglang:v1.0.1
          command: [python3, -m, sglang.launch_server]
          args:
          - --model-path=deepseek-ai/DeepSeek-V3
          - --context-length=65536
          - --tool-call-parser=deepseekv3
          - --tp-size=16
          - --nnodes=$(LWS_GROUP_SIZE)
          - --node-rank=$(LWS_WORKER_INDEX)
          - --dist-init-addr=$(LWS_LEADER_ADDRESS):20000
          - --host=0.0.0.0
          - --port=30000
          ports:
          - {name: http, containerPort: 30000, protocol: TCP}
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 25  # It generates a token, which takes longer than the default of 1 s.
            periodSeconds: 30
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
          - {name: shm, mountPath: /dev/shm}
        volumes:
        - {name: shm, emptyDir: {medium: Memory}}
