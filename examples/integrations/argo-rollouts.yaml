# Argo Rollouts aborts a rollout whose revision the guard finds worse than the last on live traffic.
# Pass `revision` with `valueFrom: {podTemplateHashValue: Latest}`.
# The query is tested against Prometheus. Argo Rollouts itself was not run.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata: {name: not-worse}
spec:
  args: [{name: revision}]
  metrics:
  - name: not-worse
    interval: 1m
    successCondition: len(result) == 0 || result[0] == 0
    provider:
      prometheus:
        address: http://prometheus.monitoring:9090
        query: max(inferenceguard_revision_worse{guard="models/llama", revision="{{args.revision}}"})
