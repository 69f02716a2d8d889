{{- $posix := .Values.storage.posix }}
{{- if and (eq .Values.storage.type "posix") (not $posix.existingClaim) (not $posix.hostPath) }}
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "hsds.metadata" (list . "-data") }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $posix.accessMode }}]
  {{- with $posix.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $posix.size }}}
{{- end }}
