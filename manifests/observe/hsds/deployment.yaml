apiVersion: apps/v1
kind: Deployment
metadata:
  name: hsds
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: hsds}
  template:
    metadata:
      labels: {app: hsds}
    spec:
      serviceAccountName: hsds
      terminationGracePeriodSeconds: 30
      # HSDS reads its settings from the environment, and a service link variable could have the name of one.
      enableServiceLinks: false
      containers:
        - name: sn
          image: hdfgroup/hsds
          command: [hsds-servicenode]
          env: [{name: NODE_TYPE, value: sn}]
          envFrom: [{configMapRef: {name: hsds-settings}}]
          readinessProbe:
            exec: {command: [hsds-node-state]}
            initialDelaySeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [hsds-node-state]}
            initialDelaySeconds: 30
            periodSeconds: 60
            timeoutSeconds: 5
            failureThreshold: 5
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: passwords, mountPath: /passwords, readOnly: true}
        - name: dn
          image: hdfgroup/hsds
          command: [hsds-datanode]
          env: [{name: NODE_TYPE, value: dn}]
          envFrom: [{configMapRef: {name: hsds-settings}}]
          readinessProbe:
            exec: {command: [hsds-node-state]}
            initialDelaySeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [hsds-node-state]}
            initialDelaySeconds: 30
            periodSeconds: 60
            timeoutSeconds: 5
            failureThreshold: 5
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: passwords, mountPath: /passwords, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: hsds-data}
        - name: passwords
          secret: {secretName: hsds-passwords}
