apiVersion: apps/v1
kind: Workload
metadata:
  name: worker
spec:
  template:
    spec:
      initContainers:
        - name: roster
          image: roster:0.2.0
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          args: [run]
          env:
            - name: ROSTER_SERVICE
              value: worker
            - name: ROSTER_POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: ROSTER_SELECTOR
              value: app=worker
            - name: ROSTER_HEALTH_URL
              value: grpc://:50051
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
            requests: {cpu: 20m, memory: 96Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - name: roster-token
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
      volumes:
        # The sidecar's own token, so that the pod may set automountServiceAccountToken to false.
        - name: roster-token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
              - downwardAPI:
                  items:
                    - path: namespace
                      fieldRef: {fieldPath: metadata.namespace}
