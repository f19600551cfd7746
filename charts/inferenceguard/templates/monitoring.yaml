{{- /* Takes (list $ COMPONENT NAME LABELS). */}}
{{- define "inferenceguard.monitoringMetadata" -}}
{{- $root := first . -}}
name: {{ include "inferenceguard.name" $root }}-{{ index . 2 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- $labels := include "inferenceguard.labels" (slice . 0 2) | fromYaml }}
  {{- range $name, $value := merge $labels (last .) }}
  {{ quote $name }}: {{ quote $value }}
  {{- end }}
{{- end }}

{{- with .Values.monitoring.podMonitors }}
{{- if .enabled }}
{{- $monitors := . }}
{{- range $component := list "gateway" "operator" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "inferenceguard.monitoringMetadata" (list $ $component $component $monitors.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "inferenceguard.selector" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
  - port: metrics
    path: /metrics
    interval: {{ $monitors.interval }}
  {{- if eq $component "gateway" }}
  - port: envoy-metrics
    path: /stats/prometheus
    interval: {{ $monitors.interval }}
    # Unfiltered, Envoy has hundreds of series for each guard.
    params:
      filter: ['ext_proc\.(attempt|compressed_model)\.(failure_mode_allowed|message_timeouts)$|^http\.public\.downstream_rq_([2-5]xx|active)$|^cluster\.guard/.*\.upstream_cx_none_healthy$|^cluster\.replicas\.upstream_cx_destroy_remote_with_active_rq$|^cluster\.picker/.*\.membership_(healthy|total)$|^cluster\.picking\.upstream_rq_retry$|^server\.memory_allocated$']
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $rules := $.Files.Get "files/alerts.yaml" | fromYaml }}
{{- $page := .runbookURL }}
{{- range $group := $rules.groups }}
{{- range $group.rules }}
{{- $_ := set .annotations "runbook_url" (replace "docs/troubleshooting.md" $page .annotations.runbook_url) }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "inferenceguard.monitoringMetadata" (list $ "monitoring" "alerts" .labels) | nindent 2 }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "inferenceguard.monitoringMetadata" (list $ "monitoring" "dashboard" .labels) | nindent 2 }}
data:
  inferenceguard.json: {{ $.Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- end }}
