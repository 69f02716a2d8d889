apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: roster-dynamo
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
  name: roster-dynamo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: roster-dynamo
subjects:
  - kind: ServiceAccount
    name: dynamo-worker
---
# What Dynamo itself needs in container mode, beyond its rights in pod mode.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: roster-dynamo-discovery
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [nvidia.com]
    resources: [dynamoworkermetadatas]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: roster-dynamo-discovery
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: roster-dynamo-discovery
subjects:
  - kind: ServiceAccount
    name: dynamo-worker
  - kind: ServiceAccount
    name: dynamo-frontend
