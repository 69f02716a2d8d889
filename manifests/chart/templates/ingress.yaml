{{- $ingress := .Values.ingress | default dict }}
{{- if $ingress.enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "hsds.metadata" (list . "") }}
  {{- with $ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if dig "tls" "enabled" true $ingress }}
  tls:
    - hosts: [{{ quote $ingress.host }}]
      secretName: {{ dig "tls" "secretName" "" $ingress | default (print .Release.Name "-tls") | quote }}
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ .Release.Name | quote }}, port: {name: http}}
{{- end }}
