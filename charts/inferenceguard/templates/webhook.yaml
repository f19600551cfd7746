{{- define "inferenceguard.hook" -}}
admissionReviewVersions: [v1]
sideEffects: None
# The operator checks each guard again, so a dead webhook need block nothing.
failurePolicy: Ignore
timeoutSeconds: 3
# The operator or cert-manager adds caBundle.
clientConfig:
  service:
    name: {{ include "inferenceguard.name" . }}-operator
    namespace: {{ .Release.Namespace | quote }}
    path: /validate
{{- end }}
{{- if .Values.webhook.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "inferenceguard.name" . }}
  labels:
    {{- include "inferenceguard.labels" (list . "operator") | nindent 4 }}
  {{- if .Values.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "inferenceguard.name" . }}-operator
  {{- end }}
webhooks:
- name: guards.inferenceguard.io
  {{- include "inferenceguard.hook" . | nindent 2 }}
  rules:
  - {apiGroups: [inferenceguard.io], apiVersions: [v1alpha1], resources: [inferenceguards], operations: [CREATE, UPDATE]}
{{- if .Values.webhook.warnOnWorkloads }}
- name: workloads.inferenceguard.io
  {{- include "inferenceguard.hook" . | nindent 2 }}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ .Release.Namespace | quote }}]}
    {{- with include "inferenceguard.namedNamespaces" (list . .Values.allowedNamespaces) }}
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ splitList " " . | toJson }}}
    {{- end }}
  rules:
  - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets], operations: [CREATE, UPDATE]}
  - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: [v1], resources: [leaderworkersets], operations: [CREATE, UPDATE]}
{{- end }}
{{- end }}
