{{/* Takes (list $ PATTERNS). The namespaces that get a Role, with spaces between. Empty when a glob needs a ClusterRole. */}}
{{- define "inferenceguard.namedNamespaces" -}}
{{- if not (join "" (last .) | regexMatch "[*?]") }}
{{- append (last .) (first .).Release.Namespace | uniq | sortAlpha | join " " }}
{{- end }}
{{- end }}

{{/* Takes (list $ NAMESPACE). Not empty if the cluster lacks it. A chart that is only rendered sees no cluster. */}}
{{- define "inferenceguard.isMissing" -}}
{{- if and (ne (last .) (first .).Release.Namespace) (lookup "v1" "Namespace" "" "kube-system") }}
{{- if not (lookup "v1" "Namespace" "" (last .)) }}missing{{ end }}
{{- end }}
{{- end }}

{{/* Takes (list $ NAME NAMESPACE RULES), and gives the operator those rights in that namespace. */}}
{{- define "inferenceguard.role" -}}
{{- $root := first . }}
{{- if not (include "inferenceguard.isMissing" (list $root (index . 2))) }}
{{- $labels := include "inferenceguard.labels" (list $root "operator") | fromYaml }}
{{- $metadata := dict "name" (index . 1) "namespace" (index . 2) "labels" $labels | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ $metadata }}
rules:
{{ last . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ index . 1 }}}
subjects:
- {kind: ServiceAccount, name: {{ include "inferenceguard.name" $root }}-operator, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{/* Takes (list $ ALLOWED). Where guards are not allowed, the operator only watches, and tells them so. */}}
{{- define "inferenceguard.guardRules" -}}
{{- $operator := (first .).Values.operator -}}
- apiGroups: [inferenceguard.io]
  resources: [inferenceguards]
  verbs: [list, watch]
- apiGroups: [inferenceguard.io]
  resources: [inferenceguards/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
- apiGroups: [""]
  resources: [pods, services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [inference.networking.k8s.io]
  resources: [inferencepools]
  verbs: [list, watch]
{{- if $operator.readSecrets }}
# RBAC cannot select by label. The operator asks only for Secrets labelled inferenceguard.io/api-key=true.
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch]
{{- end }}
{{- if last . }}
# Each guard gets a Service and an EndpointSlice in its own namespace.
- apiGroups: [""]
  resources: [services]
  verbs: [create, patch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [create, patch, delete]
# OpenShift asks for this before a slice may name addresses of the pod network.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices/restricted]
  verbs: [create]
{{- if $operator.allowReadinessGate }}
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
{{- end }}
{{- if $operator.allowRestart }}
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a list of what the namespaces hold: any of guards, gateways and processors. */}}
{{- define "inferenceguard.attachRules" -}}
{{- $write := ", create, patch, delete" -}}
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes, gateways]
  verbs: [list, watch]
- apiGroups: [gateway.networking.k8s.io]
  resources: [referencegrants]
  verbs: [list, watch{{ if has "processors" . }}{{ $write }}{{ end }}]
- apiGroups: [gateway.envoyproxy.io]
  resources: [clienttrafficpolicies, backendtrafficpolicies, securitypolicies, envoyproxies]
  verbs: [list, watch]
- apiGroups: [gateway.envoyproxy.io]
  resources: [envoyextensionpolicies]
  verbs: [list, watch{{ if has "guards" . }}{{ $write }}{{ end }}]
- apiGroups: [networking.istio.io]
  resources: [envoyfilters]
  verbs: [list, watch{{ if or (has "guards" .) (has "gateways" .) }}{{ $write }}{{ end }}]
- apiGroups: [gateway.kgateway.dev]
  resources: [listenerpolicies, backendconfigpolicies]
  verbs: [list, watch]
- apiGroups: [gateway.kgateway.dev]
  resources: [gatewayextensions, trafficpolicies]
  verbs: [list, watch{{ if has "guards" . }}{{ $write }}{{ end }}]
{{- end }}

{{/* As JSON. An upgrade with --reuse-values may lack the value. */}}
{{- define "inferenceguard.gatewayNamespaces" -}}
{{ dig "gatewayNamespaces" (list "*") .Values.attach | toJson }}
{{- end }}

{{/* Not empty if the operator says who reaches port 9003. It cannot know an Envoy by hand, and mutual TLS needs no help. */}}
{{- define "inferenceguard.closesAttachedPort" -}}
{{- $stated := and .Values.networkPolicy.enabled (or .Values.networkPolicy.attachFrom .Values.networkPolicy.gatewayFrom) }}
{{- if and .Values.attach.enabled (not (or .Values.attach.byHand .Values.attach.tlsSecret $stated)) }}closes{{ end }}
{{- end }}

{{/* Takes the release's name. The namespace's other policies are read so as not to open what they have closed. */}}
{{- define "inferenceguard.attachedPortRules" -}}
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [list]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  resourceNames: [{{ . }}-processor]
  verbs: [create, patch, delete]
# This role owns that policy, so the two go together, even in a rollback.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles]
  resourceNames: [{{ . }}-processor]
  verbs: [get]
{{- end }}
