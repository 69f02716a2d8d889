{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "hsds.metadata" (list . "") }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: {{ .Values.kind }}, name: {{ .Release.Name | quote }}}
  minReplicas: {{ int .Values.autoscaling.minReplicas }}
  maxReplicas: {{ int .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int .Values.autoscaling.targetCPUUtilization }}}
  {{- /* Each rescale clears every dn's cache, so a short burst should not cause one. */}}
  {{- $defaults := dict "scaleUp" (dict "stabilizationWindowSeconds" 60) }}
  behavior: {{- mergeOverwrite $defaults (.Values.autoscaling.behavior | default dict) | toYaml | nindent 4 }}
{{- end }}
