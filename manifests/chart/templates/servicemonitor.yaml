{{- $monitor := .Values.monitoring.serviceMonitor }}
{{- if $monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "hsds.metadata" (list . "") }}
    {{- with $monitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "hsds.selectorLabels" . | nindent 6 }}
  endpoints:
    - {port: roster, path: /metrics, interval: {{ $monitor.interval }}}
{{- end }}
