# KEDA wakes a model that is scaled to zero when the guard sees demand for it, and keeps it awake on its requests.
# On a shared host, a guard that has never had a replica needs spec.model.names to be chosen. KEDA itself was not run.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: llama, namespace: models}
spec:
  scaleTargetRef: {name: llama}
  minReplicaCount: 0
  cooldownPeriod: 900     # longer than the model takes to load
  triggers:
  - type: prometheus
    metadata:
      serverAddress: http://prometheus.monitoring:9090
      threshold: "2"      # requests a second for each replica
      query: |
        sum(rate(inferenceguard_demand_total{guard="models/llama"}[2m]))
        + sum(rate(inferenceguard_requests_total{guard="models/llama"}[2m]))
