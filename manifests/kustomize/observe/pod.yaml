# Generated from the chart by ../generate.py. Do not edit.
apiVersion: apps/v1
kind: Workload
metadata:
  name: hsds
spec:
  template:
    spec:
      initContainers:
      - name: roster
        image: roster:0.2.0
        imagePullPolicy: IfNotPresent
        restartPolicy: Always
        args:
        - run
        - --mode=observe
        env:
        - name: ROSTER_POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: ROSTER_SELECTOR
          value: app=hsds
        ports:
        - name: roster
          containerPort: 5200
        readinessProbe:
          httpGet:
            path: /readyz
            port: 5200
          periodSeconds: 1
          timeoutSeconds: 3
          failureThreshold: 3
        livenessProbe:
          httpGet:
            path: /livez
            port: 5200
          initialDelaySeconds: 10
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 3
        resources:
          limits:
            memory: 256Mi
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: roster-token
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
      containers:
      - name: sn
        startupProbe: null
        readinessProbe: null
        livenessProbe:
          $patch: replace
          exec:
            command:
            - python
            - -ISc
            - |
              """Liveness probe of an HSDS node: fails only if the daemon answers /livez/ROLE with 503."""

              import sys
              from http.client import HTTPConnection, HTTPException

              port, role = sys.argv[1:]
              connection = HTTPConnection("127.0.0.1", int(port), timeout=3)
              try:
                  connection.request("GET", f"/livez/{role}")
                  response = connection.getresponse()
                  if response.status == 503:
                      sys.exit(response.read().decode())
              except (OSError, HTTPException):
                  pass  # Restarting the node would not restart the daemon.
            - '5200'
            - sn
          initialDelaySeconds: 30
          periodSeconds: 30
          timeoutSeconds: 15
          failureThreshold: 2
      - name: dn
        startupProbe: null
        readinessProbe: null
        livenessProbe:
          $patch: replace
          exec:
            command:
            - python
            - -ISc
            - |
              """Liveness probe of an HSDS node: fails only if the daemon answers /livez/ROLE with 503."""

              import sys
              from http.client import HTTPConnection, HTTPException

              port, role = sys.argv[1:]
              connection = HTTPConnection("127.0.0.1", int(port), timeout=3)
              try:
                  connection.request("GET", f"/livez/{role}")
                  response = connection.getresponse()
                  if response.status == 503:
                      sys.exit(response.read().decode())
              except (OSError, HTTPException):
                  pass  # Restarting the node would not restart the daemon.
            - '5200'
            - dn
          initialDelaySeconds: 30
          periodSeconds: 30
          timeoutSeconds: 15
          failureThreshold: 2
      volumes:
      - name: roster-token
        projected:
          sources:
          - serviceAccountToken:
              path: token
          - configMap:
              name: kube-root-ca.crt
              items:
              - key: ca.crt
                path: ca.crt
          - downwardAPI:
              items:
              - path: namespace
                fieldRef:
                  fieldPath: metadata.namespace
