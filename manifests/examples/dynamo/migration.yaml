# A frontend cancels the requests that it has just sent to a worker that it drops. This retries them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dynamo-frontend
spec:
  template:
    spec:
      containers:
        - name: main
          env:
            - name: DYN_MIGRATION_LIMIT
              value: "3"
---
# A retry stays in its Dynamo namespace, so revisions share one. Change the suffix when the model card changes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dynamo-worker
spec:
  template:
    spec:
      containers:
        - name: main
          env:
            - name: DYN_NAMESPACE_WORKER_SUFFIX
              value: v1
              valueFrom: null
