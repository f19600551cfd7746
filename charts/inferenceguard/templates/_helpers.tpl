{{- define "inferenceguard.name" -}}
{{ .Values.fullnameOverride | default .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "inferenceguard.operatorHost" -}}
{{ include "inferenceguard.name" . }}-operator.{{ .Release.Namespace }}.svc
{{- end }}

{{/* Empty when there is none. */}}
{{- define "inferenceguard.quotaStore" -}}
{{- if .Values.quotas.valkey.enabled -}}
redis://{{ include "inferenceguard.name" . }}-valkey.{{ .Release.Namespace }}.svc:6379
{{- else -}}
{{ .Values.quotas.address }}
{{- end }}
{{- end }}

{{/* These take (list $ COMPONENT). */}}
{{- define "inferenceguard.selector" -}}
app.kubernetes.io/name: inferenceguard
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "inferenceguard.labels" -}}
{{ include "inferenceguard.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "inferenceguard.metadata" -}}
name: {{ include "inferenceguard.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "inferenceguard.labels" . | nindent 2 }}
{{- end }}

{{- define "inferenceguard.pod" -}}
{{- $root := first . }}
{{- $values := get $root.Values (last .) | default $root.Values.quotas.valkey -}}
serviceAccountName: {{ include "inferenceguard.name" $root }}-{{ last . }}
enableServiceLinks: false
securityContext:
  {{- toYaml $root.Values.podSecurityContext | nindent 2 }}
topologySpreadConstraints:
- maxSkew: 1
  topologyKey: kubernetes.io/hostname
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels:
      {{- include "inferenceguard.selector" . | nindent 6 }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (list $ IMAGE). */}}
{{- define "inferenceguard.container" -}}
{{- $image := last . }}
{{- $tag := $image.tag | default (first .).Chart.AppVersion | toString -}}
image: {{ printf "%s:%s%s" $image.repository $tag (empty $image.digest | ternary "" (print "@" $image.digest)) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}
