{{- if .Values.cloud.enabled }}
{{- $own := .Values.cloud }}
{{- $part := dict "root" . "own" $own "component" "cloud" }}
{{- $host := include "protofed.cloudHost" . }}
{{- $env := dict
  "PROTOFED_STATE" "/state/cloud"
  "PROTOFED_LISTEN" "0.0.0.0:7443"
  "PROTOFED_ADVERTISE" ($own.advertise | default (printf "%s:%v" $host $own.service.port))
  "PROTOFED_PROFILE" "/state/cloud/admin.profile"
  "PROTOFED_NO_PROXY" (include "protofed.internalHosts" .)
  "PROTOFED_CLOUD" "localhost:7443" }}
{{- /* The edges in the cluster call it by this name, whatever other names the user adds. */}}
{{- $given := merge (dict "PROTOFED_HOST" (print $host " " (get $own.env "PROTOFED_HOST") | trim)) $own.env }}
{{- if $own.dashboard }}{{ $_ := set $env "PROTOFED_DASHBOARD" "127.0.0.1:7480" }}{{ end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-cloud
  labels: {{- include "protofed.selector" $part | nindent 4 }}
  annotations: {{ toJson $own.service.annotations }}
spec:
  type: {{ $own.service.type }}
  selector: {{- include "protofed.selector" $part | nindent 4 }}
  ports:
    # Named so that a service mesh passes it through: TLS ends at the cloud.
    - {name: tls, port: {{ $own.service.port }}, targetPort: tls}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-cloud
  labels: {{- include "protofed.selector" $part | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}-cloud
  selector:
    matchLabels: {{- include "protofed.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "protofed.selector" $part | nindent 8 }}
    spec:
      {{- include "protofed.pod" $part | nindent 6 }}
      containers:
        - {{- include "protofed.container" $part | nindent 10 }}
          env: {{- include "protofed.env" (list $given $env) | trim | nindent 12 }}
          ports:
            - {name: tls, containerPort: 7443}
          resources: {{ toJson $own.resources }}
          # The kubelet's own gRPC probe cannot speak TLS.
          startupProbe:
            exec: {command: [protofed, cloud, health]}
            periodSeconds: 3
            timeoutSeconds: 15
            failureThreshold: 100
          readinessProbe:
            tcpSocket: {port: tls}
          livenessProbe:
            exec: {command: [protofed, cloud, health]}
            periodSeconds: 60
            timeoutSeconds: 30
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates: {{- include "protofed.stateClaim" $own.storage | nindent 4 }}
{{- end }}
