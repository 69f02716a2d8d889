apiVersion: v1
kind: ServiceAccount
{{ include "hsds.metadata" (list . "") }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "hsds.metadata" (list . "") }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # With resourceNames, `create` permits only a server-side apply that recreates this ConfigMap.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "hsds.tableName" . }}]
    verbs: [get, list, watch, patch, create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "hsds.metadata" (list . "") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
