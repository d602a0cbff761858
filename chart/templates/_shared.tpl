{{- define "protofed.selector" -}}
app.kubernetes.io/name: protofed
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "protofed.cloudHost" -}}
{{ .Release.Name }}-cloud.{{ .Release.Namespace }}.svc
{{- end }}

{{- /* Reached directly, whatever proxy the cluster or the user sets for the outside. */}}
{{- define "protofed.internalHosts" -}}
.svc,.svc.cluster.local,localhost
{{- end }}

{{- define "protofed.inviteSecret" -}}
{{ .Values.edges.inviteSecret | default (print .Release.Name "-invite") }}
{{- end }}

{{- define "protofed.pod" -}}
automountServiceAccountToken: false
{{- /* Service links would add variables that begin with PROTOFED_. */}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  {{- /* Otherwise every start would open the owner-only keys to the group. */}}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
nodeSelector: {{ toJson .own.nodeSelector }}
tolerations: {{ toJson .own.tolerations }}
{{- end }}

{{- define "protofed.container" -}}
name: {{ .component }}
image: {{ .own.image | quote }}
args: [{{ .component }}, serve]
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- /* Takes the user's variables and ours. The user's win. */}}
{{- define "protofed.env" -}}
{{- range $name, $value := mergeOverwrite (last .) (first .) }}
- {name: {{ quote $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}

{{- define "protofed.stateClaim" -}}
- metadata: {name: state}
  spec:
    accessModes: [ReadWriteOnce]
    resources: {requests: {storage: {{ quote .size }}}}
    {{- with .className }}
    storageClassName: {{ quote . }}
    {{- end }}
{{- end }}
