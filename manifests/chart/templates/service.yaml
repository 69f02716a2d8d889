apiVersion: v1
kind: Service
{{ include "hsds.metadata" (list . "") }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "hsds.selectorLabels" . | nindent 4 }}
  ports:
    # By number: a sidecar declares this port in pods of release 0.1.0, and older control planes do not resolve its name.
    - {name: http, port: {{ include "hsds.servicePort" . }}, targetPort: 5101}
{{- if or (eq .Values.kind "StatefulSet") .Values.monitoring.serviceMonitor.enabled }}
---
# Every pod, Ready or not. It is separate so that a load balancer never exposes roster's port.
apiVersion: v1
kind: Service
{{ include "hsds.metadata" (list . "-pods") }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "hsds.selectorLabels" . | nindent 4 }}
  ports:
    - {name: roster, port: 5200, targetPort: 5200}
{{- end }}
