{{- $name := include "inferenceguard.name" . }}
{{- if or .Values.attach.enabled .Values.attach.byHand }}
apiVersion: v1
kind: Service
metadata:
  {{- include "inferenceguard.metadata" (list . "processor") | nindent 2 }}
spec:
  ipFamilies: [IPv4]
  selector:
    {{- include "inferenceguard.selector" (list . "gateway") | nindent 4 }}
  ports:
  - {name: grpc, port: 9003, targetPort: attached, appProtocol: kubernetes.io/h2c}
{{- end }}
{{- if .Values.attach.enabled }}
{{- /* With mutual TLS, the Service has a policy of the user's, which this one could displace. */}}
{{- if and (.Capabilities.APIVersions.Has "gateway.kgateway.dev/v1alpha1/BackendConfigPolicy") (not .Values.attach.tlsSecret) }}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "backendconfigpolicies.gateway.kgateway.dev" }}
{{- /* A kgateway too old to attach to would refuse the field. */}}
{{- if or (not $crd) (contains "circuitBreakers" (toJson $crd)) }}
---
# Each request holds a stream to the processors, and kgateway's default stops at 1,024.
apiVersion: gateway.kgateway.dev/v1alpha1
kind: BackendConfigPolicy
metadata:
  {{- include "inferenceguard.metadata" (list . "processor") | nindent 2 }}
spec:
  targetRefs: [{group: "", kind: Service, name: {{ $name }}-processor}]
  circuitBreakers: {maxRequests: 100000, maxPendingRequests: 100000}
{{- end }}
{{- end }}
{{- $gateways := include "inferenceguard.gatewayNamespaces" . | fromJsonArray }}
{{- $named := include "inferenceguard.namedNamespaces" (list . (concat .Values.allowedNamespaces $gateways)) }}
{{- range $namespace := splitList " " $named | compact }}
{{- $holds := list }}
{{- range $what, $where := dict "guards" $.Values.allowedNamespaces "gateways" $gateways "processors" (list $.Release.Namespace) }}
{{- if has $namespace $where }}{{ $holds = append $holds $what }}{{ end }}
{{- end }}
{{- include "inferenceguard.role" (list $ (print $name "-attach") $namespace (include "inferenceguard.attachRules" $holds)) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-attach
  labels:
    {{- include "inferenceguard.labels" (list . "operator") | nindent 4 }}
  {{- with $named }}
  annotations:
    inferenceguard.io/namespaces: {{ quote . }}  # Where `inferenceguard detach` looks.
  {{- end }}
rules:
{{- if not $named }}
{{ include "inferenceguard.attachRules" (list "guards" "gateways" "processors") }}
{{- end }}
- apiGroups: [gateway.networking.k8s.io]
  resources: [gatewayclasses]
  verbs: [list, watch]
# This role owns what the operator makes with it, so nothing outlives it even where no hook runs.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [{{ $name }}-attach]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-attach
  labels:
    {{- include "inferenceguard.labels" (list . "operator") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-attach}
subjects:
- {kind: ServiceAccount, name: {{ $name }}-operator, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- if include "inferenceguard.closesAttachedPort" . }}
{{- include "inferenceguard.role" (list . (print $name "-processor") .Release.Namespace (include "inferenceguard.attachedPortRules" $name)) }}
{{- end }}
{{- /* A policy that outlived the processors would fail its routes. The hook runs while the role is still there. */}}
{{- if or .Values.attach.enabled (and .Release.IsUpgrade (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" (print $name "-attach"))) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "inferenceguard.metadata" (list . "detach") | nindent 2 }}
  annotations:
    helm.sh/hook: {{ .Values.attach.enabled | ternary "pre-delete" "pre-upgrade" }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels: {{ merge (include "inferenceguard.labels" (list . "detach") | fromYaml) .Values.operator.podLabels | toJson }}
      annotations: {{ toJson .Values.operator.podAnnotations }}
    spec:
      {{- include "inferenceguard.pod" (list . "operator") | nindent 6 }}
      restartPolicy: Never
      containers:
      - name: detach
        {{- include "inferenceguard.container" (list . .Values.image) | nindent 8 }}
        args: [detach, --namespace={{ .Release.Namespace }}, --release={{ $name }}]
        resources: {{ toJson .Values.operator.resources }}
{{- end }}
