# Generated from the chart by ../generate.py. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: roster-observe
rules:
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: roster-observe
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: roster-observe
subjects:
- kind: ServiceAccount
  name: hsds
