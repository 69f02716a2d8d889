{{- $replicas := include "hsds.replicas" . -}}
apiVersion: apps/v1
kind: {{ .Values.kind }}
{{ include "hsds.metadata" (list . "") }}
  {{- if $replicas }}
  annotations:
    roster/replicas: {{ int .Values.replicas | quote }}
  {{- end }}
spec:
  {{- with $replicas }}
  replicas: {{ . }}
  {{- end }}
  {{- with .Values.minReadySeconds }}
  minReadySeconds: {{ int . }}
  {{- end }}
  {{- if eq .Values.kind "Deployment" }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{- toYaml .Values.strategy | nindent 6 }}
  {{- else }}
  serviceName: {{ .Release.Name }}-pods
  # Pods that arrive together share a handoff, and one that cannot start blocks no other.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
    # No maxUnavailable: 1 is its default, and an API server without the feature gate drops the field.
    rollingUpdate: {partition: 0}
  {{- end }}
  selector:
    matchLabels: {{- include "hsds.selectorLabels" . | nindent 6 }}
  template: {{- include "hsds.podTemplate" . | nindent 4 }}
