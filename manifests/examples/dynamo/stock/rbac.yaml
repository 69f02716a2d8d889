apiVersion: v1
kind: ServiceAccount
metadata:
  name: dynamo
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dynamo
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: [nvidia.com]
    resources: [dynamoworkermetadatas]
    verbs: [get, list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dynamo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: dynamo
subjects:
  - kind: ServiceAccount
    name: dynamo
