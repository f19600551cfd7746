{{- /* An authority of our own: whoever has a certificate from it can read every guard's API key over xDS. */}}
{{- if .Values.certManager.enabled }}
{{- $name := include "inferenceguard.name" . }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "inferenceguard.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "inferenceguard.metadata" (list . "authority") | nindent 2 }}
spec:
  isCA: true
  commonName: inferenceguard authority
  secretName: {{ $name }}-authority
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "inferenceguard.metadata" (list . "authority") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-authority}
{{- range $component, $usage := dict "operator" "server auth" "gateway" "client auth" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "inferenceguard.metadata" (list $ $component) | nindent 2 }}
spec:
  secretName: {{ $name }}-{{ $component }}-tls
  commonName: inferenceguard {{ $component }}
  dnsNames: [{{ $name }}-{{ $component }}.{{ $.Release.Namespace }}.svc]
  usages: [digital signature, {{ $usage }}]
  privateKey: {algorithm: ECDSA}
  issuerRef: {name: {{ $name }}-authority}
{{- end }}
{{- end }}
