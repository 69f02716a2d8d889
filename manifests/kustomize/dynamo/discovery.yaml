# In the default pod mode frontends discover only Ready pods, so admission would wait for itself.
apiVersion: apps/v1
kind: Workload
metadata:
  name: dynamo
spec:
  template:
    spec:
      containers:
        - name: main
          env:
            - name: DYN_KUBE_DISCOVERY_MODE
              value: container
            - name: CONTAINER_NAME
              value: main
