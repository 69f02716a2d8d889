apiVersion: v1
kind: ServiceAccount
metadata:
  name: hsds
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hsds
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hsds
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hsds}
subjects:
  - {kind: ServiceAccount, name: hsds}
