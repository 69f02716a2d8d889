apiVersion: apps/v1
kind: Deployment
metadata:
  name: jobs
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: jobs}
  template:
    metadata:
      labels: {app: jobs}
    spec:
      serviceAccountName: jobs
      automountServiceAccountToken: false
      # Above the longest job, 40 s, plus the server's maximum connection age and roster's --linger.
      terminationGracePeriodSeconds: 60
      containers:
        - name: server
          # Any image with grpcio, grpcio-health-checking and prometheus-client will do.
          image: roster:0.2.0
          command: [python, /app/server.py]
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: app, mountPath: /app}
      volumes:
        - name: app
          configMap: {name: jobs}
---
apiVersion: v1
kind: Service
metadata:
  name: jobs
spec:
  selector: {app: jobs}
  ports:
    - {name: grpc, port: 50051}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: jobs
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: jobs
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: jobs}
