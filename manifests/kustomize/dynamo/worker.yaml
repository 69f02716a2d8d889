apiVersion: apps/v1
kind: Workload
metadata:
  name: dynamo-worker
spec:
  template:
    metadata:
      # In container mode frontends select pods by these labels.
      labels:
        nvidia.com/dynamo-discovery-backend: kubernetes
        nvidia.com/dynamo-discovery-enabled: "true"
    spec:
      initContainers:
        - name: roster
          image: roster:0.2.0
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          args: [run]
          env:
            - name: ROSTER_SERVICE
              value: dynamo
            - name: ROSTER_POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: ROSTER_SELECTOR
              value: app=dynamo-worker
            - name: ROSTER_FRONTEND_SELECTOR
              value: app=dynamo-frontend
          ports:
            - name: roster
              containerPort: 5200
          readinessProbe:
            httpGet: {path: /readyz, port: 5200}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 3
          livenessProbe:
            httpGet: {path: /livez, port: 5200}
            initialDelaySeconds: 10
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            limits: {memory: 256Mi}
            requests: {cpu: 100m, memory: 96Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
      containers:
        - name: main
          # Frontends route to the worker while this passes. The threshold outlasts a restart of the
          # sidecar on a busy node, and delays the withdrawal in each drain by as many seconds.
          readinessProbe:
            $patch: replace
            httpGet: {path: /readyz/worker, port: 5200}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 10
          lifecycle:
            preStop:
              $patch: replace
              httpGet: {path: /drained, port: 5200}
