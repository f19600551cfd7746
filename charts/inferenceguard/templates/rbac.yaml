{{- $name := include "inferenceguard.name" . }}
{{- $named := include "inferenceguard.namedNamespaces" (list . .Values.allowedNamespaces) }}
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
{{- if not $named }}
{{ include "inferenceguard.guardRules" (list . true) }}
{{- end }}
# A Node shows that it is lost before its Pods do. Without this right, the operator goes by the Pods alone.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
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
{{- if .Values.attach.enabled }}
# `inferenceguard detach` marks this Service.
- apiGroups: [""]
  resources: [services]
  resourceNames: [{{ $name }}-processor]
  verbs: [patch]
{{- end }}
{{- if not .Values.certManager.enabled }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
# The gateway's certificate follows the operator's, if that has been replaced.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ $name }}-gateway-tls]
  verbs: [patch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "inferenceguard.metadata" (list . "operator") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-operator}
subjects:
- {kind: ServiceAccount, name: {{ $name }}-operator, namespace: {{ .Release.Namespace | quote }}}
{{- range $namespace := splitList " " $named | compact }}
{{- $rules := include "inferenceguard.guardRules" (list $ (has $namespace $.Values.allowedNamespaces)) }}
{{- include "inferenceguard.role" (list $ (print $name "-guards") $namespace $rules) }}
{{- end }}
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
