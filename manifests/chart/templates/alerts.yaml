{{- $alerts := .Values.monitoring.alerts }}
{{- if $alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "hsds.metadata" (list . "") }}
    {{- with $alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: roster
      rules:
        {{- range (include "hsds.renderQueries" (list . "files/alerts.yaml") | fromYaml).rules }}
        - {{ omit . "severity" "summary" | toYaml | indent 10 | trim }}
          labels: {severity: {{ .severity }}}
          annotations:
            summary: {{ quote .summary }}
            runbook_url: {{ print $alerts.runbookUrl "#" (lower .alert) | quote }}
        {{- end }}
{{- end }}
