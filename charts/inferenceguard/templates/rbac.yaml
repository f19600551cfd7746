{{- $name := include "inferenceguard.name" . }}
{{- range $component := list "operator" "gateway" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "inferenceguard.metadata" (list $ $component) | nindent 2 }}
automountServiceAccountToken: {{ eq $component "operator" }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-operator
  labels:
    {{- include "inferenceguard.labels" (list . "operator") | nindent 4 }}
rules:
- apiGroups: [inferenceguard.io]
  resources: [inferenceguards]
  verbs: [list, watch]
- apiGroups: [inferenceguard.io]
  resources: [inferenceguards/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch{{ if .Values.operator.allowRestart }}, delete{{ end }}]
{{- if .Values.operator.readSecrets }}
# RBAC cannot select by label. The operator asks only for Secrets labelled inferenceguard.io/api-key=true.
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch]
{{- end }}
# Each guard gets a Service and an EndpointSlice in its own namespace.
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch, create, patch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch, create, patch, delete]
# OpenShift asks for this before a slice may name addresses of the pod network.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices/restricted]
  verbs: [create]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
# This role owns the EndpointSlices and Secrets that the operator makes, so an uninstall removes them.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [{{ $name }}-operator]
  verbs: [get]
{{- if not .Values.certManager.enabled }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [{{ $name }}]
  verbs: [get{{ if .Values.webhook.enabled }}, patch{{ end }}]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-operator
  labels:
    {{- include "inferenceguard.labels" (list . "operator") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-operator}
subjects:
- {kind: ServiceAccount, name: {{ $name }}-operator, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "inferenceguard.metadata" (list . "operator") | nindent 2 }}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ $name }}-operator]
  verbs: [get, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ $name }}-operator-tls, {{ $name }}-gateway-tls]
  verbs: [get]
{{- if not .Values.certManager.enabled }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "inferenceguard.metadata" (list . "operator") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-operator}
subjects:
- {kind: ServiceAccount, name: {{ $name }}-operator, namespace: {{ .Release.Namespace | quote }}}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
# Never status: it records what a guard holds on the gateway.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ $role }}
  labels:
    {{- include "inferenceguard.labels" (list $ "operator") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
- apiGroups: [inferenceguard.io]
  resources: [inferenceguards]
  verbs: [{{ $verbs }}]
{{- end }}
