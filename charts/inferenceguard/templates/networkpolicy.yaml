{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "inferenceguard.metadata" (list $ "operator") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "inferenceguard.selector" (list $ "operator") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: 18000}]
    from:
    {{- range $component := list "operator" "gateway" }}
    - podSelector:
        matchLabels:
          {{- include "inferenceguard.selector" (list $ $component) | nindent 10 }}
    {{- end }}
  # No selector can name the API server.
  - ports: [{port: 9443}]
  - ports: [{port: 8081}]
    from: {{ toJson .metricsFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "inferenceguard.metadata" (list $ "gateway") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "inferenceguard.selector" (list $ "gateway") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  # The shared port, and the guards' own.
  - ports: [{port: 8080}, {port: 10000, endPort: 29999}]
    from: {{ toJson .gatewayFrom }}
  {{- /* In an upgrade, the rule stays until the operator's own policy is there to take over. */}}
  {{- $taken := or $.Release.IsInstall (lookup "networking.k8s.io/v1" "NetworkPolicy" $.Release.Namespace (print (include "inferenceguard.name" $) "-processor")) }}
  {{- if and (or $.Values.attach.enabled $.Values.attach.byHand) (not (and $taken (include "inferenceguard.closesAttachedPort" $))) }}
  - ports: [{port: 9003}]
    from: {{ .attachFrom | default .gatewayFrom | toJson }}
  {{- end }}
  - ports: [{port: 9090}, {port: 9901}]
    from: {{ toJson .metricsFrom }}
{{- end }}
{{- end }}
