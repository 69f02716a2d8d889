{{- if .Values.networkPolicy.enabled }}
# The dn's port has no authentication, so only this release's pods may connect to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "hsds.metadata" (list . "") }}
spec:
  podSelector:
    matchLabels: {{- include "hsds.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 5101}, {port: 5200}, {port: 6101}]
      from:
        - podSelector:
            matchLabels: {{- include "hsds.selectorLabels" . | nindent 14 }}
    - ports: [{port: 5101}]
      {{- with .Values.networkPolicy.clients }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports: [{port: 5200}]
      {{- with .Values.networkPolicy.monitors }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
