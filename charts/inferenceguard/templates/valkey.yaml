{{- $me := list . "valkey" }}
{{- $quotas := .Values.quotas }}
{{- if regexMatch "://[^/]*:[^/]*@" $quotas.address }}
{{- fail "quotas.address holds a password, which anyone who can read pods would see. Put it in quotas.passwordSecret" }}
{{- end }}
{{- if $quotas.valkey.enabled }}
{{- if $quotas.address }}
{{- fail "give quotas.address or quotas.valkey.enabled, not both" }}
{{- end }}
{{- /* A password made here would change at every render, and so at every sync of Argo CD. */}}
{{- if not $quotas.passwordSecret.name }}
{{- fail "quotas.valkey.enabled needs quotas.passwordSecret.name. Make one with: kubectl create secret generic NAME --from-literal=password=$(openssl rand -hex 24)" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "inferenceguard.metadata" $me | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "inferenceguard.metadata" $me | nindent 2 }}
spec:
  replicas: 1
  strategy:
    type: Recreate  # Two at once would each allow the whole budget.
  selector:
    matchLabels:
      {{- include "inferenceguard.selector" $me | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "inferenceguard.selector" $me | nindent 8 }}
    spec:
      {{- include "inferenceguard.pod" $me | nindent 6 }}
      containers:
      - name: valkey
        {{- include "inferenceguard.container" (list . $quotas.valkey.image) | nindent 8 }}
        command: [sh, -c, {{ .Files.Get "files/valkey.sh" | toJson }}, valkey]
        args: [--save, "", --maxmemory, {{ quote $quotas.valkey.maxMemory }}, --maxmemory-policy, noeviction]
        env:
        - {name: PASSWORD, valueFrom: {secretKeyRef: {{ toJson $quotas.passwordSecret }}}}
        ports:
        - {name: valkey, containerPort: 6379}
        readinessProbe:
          tcpSocket: {port: valkey}
          periodSeconds: 2
        livenessProbe:
          tcpSocket: {port: valkey}
          failureThreshold: 6
        resources: {{ toJson $quotas.valkey.resources }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "inferenceguard.metadata" $me | nindent 2 }}
spec:
  selector:
    {{- include "inferenceguard.selector" $me | nindent 4 }}
  ports:
  - {name: tcp-valkey, port: 6379, targetPort: valkey}
---
# Whatever networkPolicy.enabled says: nothing but the gateway has any business here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "inferenceguard.metadata" $me | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "inferenceguard.selector" $me | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
  - ports: [{port: 6379}]
    from:
    - podSelector:
        matchLabels:
          {{- include "inferenceguard.selector" (list . "gateway") | nindent 10 }}
{{- end }}
