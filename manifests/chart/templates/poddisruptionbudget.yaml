{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "hsds.metadata" (list . "") }}
spec:
  {{- omit .Values.podDisruptionBudget "enabled" | default (dict "maxUnavailable" 1) | toYaml | nindent 2 }}
  # A pod that cannot start must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "hsds.selectorLabels" . | nindent 6 }}
{{- end }}
