apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: roster-worker
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # Optional: without it, a drain that the grace period cuts off is only logged.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: roster-worker
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: roster-worker
subjects:
  - kind: ServiceAccount
    name: worker
