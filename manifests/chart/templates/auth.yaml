{{- with .Values.auth.users }}
apiVersion: v1
kind: Secret
{{ include "hsds.metadata" (list $ "-auth") }}
data:
  {{- $lines := "" }}
  {{- range $name, $password := . }}
  {{- $lines = printf "%s%s:%s\n" $lines $name $password }}
  {{- end }}
  passwd.txt: {{ b64enc $lines }}
{{- end }}
