apiVersion: apps/v1
kind: Deployment
metadata:
  name: dynamo-frontend
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: dynamo-frontend}
  template:
    metadata:
      labels: {app: dynamo-frontend}
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: main
          image: dynamo-mocker:1.6.1
          command: [python, -m, dynamo.frontend, --namespace-prefix=dynamo]
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 1
            timeoutSeconds: 4
          resources:
            requests: {cpu: 100m, memory: 192Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: dynamo-frontend
spec:
  selector: {app: dynamo-frontend}
  ports:
    - {name: http, port: 8000}
