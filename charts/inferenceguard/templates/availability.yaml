{{- range $component := list "operator" "gateway" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "inferenceguard.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "inferenceguard.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- with .Values.gateway.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "inferenceguard.metadata" (list $ "gateway") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "inferenceguard.name" $ }}-gateway}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
  {{- /* Under watch: FirstOutput, Envoy is the first to be busy. */}}
  {{- range $container, $count := dict "processor" "inferenceguard.workers" "envoy" "inferenceguard.envoyThreads" }}
  - type: ContainerResource
    containerResource:
      name: cpu
      container: {{ $container }}
      target: {type: AverageValue, averageValue: {{ mul (include $count $) (include "inferenceguard.targetMillicores" $) }}m}
  {{- end }}
{{- end }}
{{- end }}
