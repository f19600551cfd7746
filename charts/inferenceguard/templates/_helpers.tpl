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

{{/* Resources that were chosen for one worker might not hold several, so stating them changes the default. */}}
{{- define "inferenceguard.workers" -}}
{{ .Values.gateway.workers | default (empty .Values.gateway.processor.resources | ternary 4 1) | int }}
{{- end }}

{{- define "inferenceguard.envoyThreads" -}}
{{ .Values.gateway.envoy.concurrency | default (max 2 (include "inferenceguard.workers" .)) | int }}
{{- end }}

{{/* Where a pod's workers listen, with spaces between. The first keeps its port, so that old and new pods can mix. */}}
{{- define "inferenceguard.workerAddresses" -}}
127.0.0.1:9002{{ range untilStep 1 (include "inferenceguard.workers" . | int) 1 }} 127.0.0.1:{{ add 9100 . }}{{ end }}
{{- end }}

{{/* The millicores at which the autoscaler aims to keep each worker, and each of Envoy's threads. */}}
{{- define "inferenceguard.targetMillicores" -}}
{{- $cpu := toString .Values.gateway.autoscaling.processorCPU -}}
{{ mulf (trimSuffix "m" $cpu) (hasSuffix "m" $cpu | ternary 1 1000) | int }}
{{- end }}

{{/* Takes (list $ CONTAINER). They grow with the workers, and what the values state wins. */}}
{{- define "inferenceguard.gatewayResources" -}}
{{- $gateway := (first .).Values.gateway }}
{{- $workers := include "inferenceguard.workers" (first .) | int }}
{{- $least := dict "cpu" 500 "memory" 1024 }}
{{- $each := dict "cpu" 125 "memory" 512 "limit" 4096 }}
{{- if eq (last .) "envoy" }}
{{- $least = dict "cpu" 250 "memory" 256 }}
{{- $each = dict "cpu" 60 "memory" 64 "limit" 512 }}
{{- end }}
{{- if $gateway.autoscaling.enabled }}
{{- /* A pod that is short of CPU never reaches the target, so it asks for that much. Envoy uses two thirds as much. */}}
{{- $target := include "inferenceguard.targetMillicores" (first .) }}
{{- $_ := set $each "cpu" (eq (last .) "envoy" | ternary (div (mul 2 $target) 3) $target) }}
{{- end }}
{{- $stated := (get $gateway (last .)).resources | default dict }}
{{- $requests := dict }}
{{- range $name, $unit := dict "cpu" "m" "memory" "Mi" }}
{{- /* A request must not outgrow a limit that the values state. */}}
{{- $wanted := get ($stated.limits | default dict) $name | empty | ternary (mul $workers (get $each $name)) 0 }}
{{- $_ := set $requests $name (print (max $wanted (get $least $name)) $unit) }}
{{- end }}
{{- $limits := dict "memory" (print (max 2048 (mul $workers $each.limit)) "Mi") -}}
{{ mergeOverwrite (dict "requests" $requests "limits" $limits) (deepCopy $stated) | toJson }}
{{- end }}

{{/*
Not empty if the CRD was applied without Helm before the install. A ConfigMap remembers that for upgrades. Without it, a
CRD of ours that lost its annotations would drop out of the release, and Helm would delete it with every guard.
*/}}
{{- define "inferenceguard.crdIsTheirs" -}}
{{- if .Values.crds.install }}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "inferenceguards.inferenceguard.io" }}
{{- if and $crd (not (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $crd)) }}
{{- $marker := print (include "inferenceguard.name" .) "-external-crd" }}
{{- if or .Release.IsInstall (lookup "v1" "ConfigMap" .Release.Namespace $marker) }}theirs{{ end }}
{{- end }}
{{- end }}
{{- end }}
