{{- if .Values.edges.replicas }}
{{- $own := .Values.edges }}
{{- $part := dict "root" . "own" $own "component" "edge" }}
{{- $env := dict
  "PROTOFED_STATE" "/state/edge"
  "PROTOFED_NAME" "$(POD_NAME)"
  "PROTOFED_INVITE_FILE" "/invite/invite"
  "PROTOFED_HEALTH_FILE" "/tmp/cloud-answered"
  "PROTOFED_NO_PROXY" (include "protofed.internalHosts" .)
  "HF_HOME" "/state/hub" }}
{{- if .Values.cloud.enabled }}
{{- $_ := set $env "PROTOFED_CLOUD" (printf "%s:%v" (include "protofed.cloudHost" .) .Values.cloud.service.port) }}
{{- end }}
{{- $resources := deepCopy ($own.resources | default dict) }}
{{- if $own.gpus }}{{ $_ := merge $resources (dict "limits" (dict "nvidia.com/gpu" $own.gpus)) }}{{ end }}
{{- if not (has (get ($resources.limits | default dict) "nvidia.com/gpu" | toString) (list "" "0")) }}
{{- $_ := set $env "PROTOFED_EXPECT_GPU" "true" }}
{{- /* GKE mounts the driver there, and does not tell the loader. */}}
{{- $_ := set $env "LD_LIBRARY_PATH" "/usr/local/nvidia/lib64:/usr/local/nvidia/lib" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-edge
  labels: {{- include "protofed.selector" $part | nindent 4 }}
spec:
  clusterIP: None
  # An edge still predicts while its cloud is away.
  publishNotReadyAddresses: true
  selector: {{- include "protofed.selector" $part | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-edge
  labels: {{- include "protofed.selector" $part | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  serviceName: {{ .Release.Name }}-edge
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "protofed.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "protofed.selector" $part | nindent 8 }}
    spec:
      {{- include "protofed.pod" $part | nindent 6 }}
      containers:
        - {{- include "protofed.container" $part | nindent 10 }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- include "protofed.env" (list $own.env $env) | trim | nindent 12 }}
          resources: {{ toJson $resources }}
          # Ready means that the cloud has answered within a minute. A restart would not help that, so no liveness probe.
          readinessProbe:
            exec: {command: [sh, -c, 'test -n "$(find "$PROTOFED_HEALTH_FILE" -mmin -1)"']}
            timeoutSeconds: 5
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
            - {name: invite, mountPath: /invite, readOnly: true}
            {{- if $own.data }}
            - {name: data, mountPath: /data{{ if $own.dataPerEdge }}, subPathExpr: $(POD_NAME){{ end }}}
            {{- end }}
            {{- if $own.models }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: invite
          secret: {secretName: {{ include "protofed.inviteSecret" . | quote }}, defaultMode: 0440}
        {{- range $name := list "data" "models" }}
        {{- with get $own $name }}
        {{- $volume := merge (dict "name" $name) . }}
        {{- /* For fsGroup, the kubelet would change the group of every file on a writable claim. */}}
        {{- with $volume.persistentVolumeClaim }}{{ $_ := set . "readOnly" (dig "readOnly" true .) }}{{ end }}
        - {{ toJson $volume }}
        {{- end }}
        {{- end }}
  volumeClaimTemplates: {{- include "protofed.stateClaim" $own.storage | nindent 4 }}
{{- end }}
