# Generated from the chart by ../generate.py. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: roster-lead
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  resourceNames:
  - hsds-table
  verbs:
  - get
  - list
  - watch
  - patch
  - create
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: roster-lead
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: roster-lead
subjects:
- kind: ServiceAccount
  name: hsds
