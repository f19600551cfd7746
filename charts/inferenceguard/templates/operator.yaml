{{- $me := list . "operator" }}
{{- if and .Values.tokenizers.offline (not .Values.tokenizers.volume) }}
{{- fail "tokenizers.offline needs tokenizers.volume, a volume that holds the tokenizers" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "inferenceguard.metadata" $me | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "inferenceguard.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "inferenceguard.labels" $me | fromYaml) .Values.operator.podLabels | toJson }}
      annotations: {{ toJson .Values.operator.podAnnotations }}
    spec:
      {{- include "inferenceguard.pod" $me | nindent 6 }}
      containers:
      - name: operator
        {{- include "inferenceguard.container" (list . .Values.image) | nindent 8 }}
        args:
        - operator
        - --namespace={{ .Release.Namespace }}
        - --release={{ include "inferenceguard.name" . }}
        - --name=$(POD_NAME)
        - --advertise=$(POD_IP)
        - --xds=0.0.0.0:18000
        - --webhook=0.0.0.0:9443
        - --probes=0.0.0.0:8081
        - --gateway=0.0.0.0:8080
        {{- range include "inferenceguard.workerAddresses" . | splitList " " }}
        - --processor={{ . }}
        {{- end }}
        {{- range .Values.allowedNamespaces }}
        - --allow-namespace={{ . }}
        {{- end }}
        {{- if .Values.tokenizers.volume }}
        - --tokenizer-root=/tokenizers
        {{- end }}
        {{- if .Values.tokenizers.offline }}
        - --offline
        {{- end }}
        {{- if not .Values.operator.readSecrets }}
        - --no-secrets
        {{- end }}
        {{- if .Values.operator.allowRestart }}
        - --allow-restart
        {{- end }}
        {{- if .Values.operator.allowReadinessGate }}
        - --allow-readiness-gate
        {{- if not (or .Values.gateway.replicas .Values.gateway.autoscaling.enabled) }}
        - --no-gateway
        {{- end }}
        {{- end }}
        {{- if include "inferenceguard.quotaStore" . }}
        - --shared-quotas
        {{- end }}
        {{- if .Values.attach.enabled }}
        - --attach
        {{- if include "inferenceguard.closesAttachedPort" . }}
        - --close-attached-port
        {{- end }}
        {{- range include "inferenceguard.gatewayNamespaces" . | fromJsonArray | default (list .Release.Namespace) }}
        - --gateway-namespace={{ . }}
        {{- end }}
        - --cluster-domain={{ .Values.attach.clusterDomain }}
        {{- end }}
        {{- with (.Values.tracing).collector }}
        - --trace-collector={{ . }}
        {{- end }}
        {{- if .Values.certManager.enabled }}
        - --external-certificates
        {{- end }}
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        ports:
        - {name: xds, containerPort: 18000}
        - {name: webhook, containerPort: 9443}
        - {name: metrics, containerPort: 8081}
        startupProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 600
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 5
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 10
          failureThreshold: 6
        resources: {{ toJson .Values.operator.resources }}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
      - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "inferenceguard.metadata" $me | nindent 2 }}
spec:
  ipFamilies: [IPv4]
  selector:
    {{- include "inferenceguard.selector" $me | nindent 4 }}
  ports:
  - {name: tls-xds, port: 18000, targetPort: xds}
  - {name: https-webhook, port: 443, targetPort: webhook}
