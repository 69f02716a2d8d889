apiVersion: apps/v1
kind: Deployment
metadata:
  name: dynamo-worker
spec:
  replicas: 2
  # As with no spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: dynamo-worker}
  template:
    metadata:
      labels: {app: dynamo-worker}
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: main
          image: dynamo-mocker:1.6.1
          command: [python, -m, dynamo.mocker, --model-path=/model, --model-name=mock, --speedup-ratio=0.2]
          env:
            - {name: DYN_SYSTEM_PORT, value: "9090"}
            - {name: DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS, value: '["generate"]'}
            # One Dynamo namespace for each revision, as under the operator.
            - name: DYN_NAMESPACE_WORKER_SUFFIX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['pod-template-hash']"}
          ports:
            - {name: system, containerPort: 9090}
          startupProbe:
            httpGet: {path: /live, port: system}
            periodSeconds: 1
            timeoutSeconds: 4
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /health, port: system}
            periodSeconds: 1
            timeoutSeconds: 4
          livenessProbe:
            httpGet: {path: /live, port: system}
            periodSeconds: 5
            timeoutSeconds: 4
          resources:
            requests: {cpu: 100m, memory: 128Mi}
---
# In pod mode frontends discover workers through this Service's EndpointSlices, which inherit its labels.
apiVersion: v1
kind: Service
metadata:
  name: dynamo-worker
  labels:
    nvidia.com/dynamo-discovery-backend: kubernetes
    nvidia.com/dynamo-discovery-enabled: "true"
spec:
  selector: {app: dynamo-worker}
  ports:
    - {name: system, port: 9090}
