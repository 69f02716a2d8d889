# A user's manifests, with each field that the components must replace or keep.
apiVersion: v1
kind: ServiceAccount
metadata: {name: storage-access}
---
apiVersion: v1
kind: Service
metadata: {name: hsds}
spec:
  selector: {app: hsds}
  ports: [{port: 80, targetPort: 5101}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: hsds}
spec:
  replicas: 2
  serviceName: hsds
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1, partition: 0}
  selector:
    matchLabels: {app: hsds}
  template:
    metadata:
      labels: {app: hsds}
    spec:
      serviceAccountName: storage-access
      terminationGracePeriodSeconds: 30
      containers:
        - name: sn
          image: own-hsds
          env:
            - {name: HEAD_PORT, value: "0"}
            - {name: NODE_SLEEP_TIME, value: "1"}
            - {name: BUCKET_NAME, value: own}
          ports: [{containerPort: 5101}]
          readinessProbe: {httpGet: {path: /info, port: 5101}}
          livenessProbe: {httpGet: {path: /info, port: 5101}}
          volumeMounts: [{name: config, mountPath: /config}]
        - name: dn
          image: own-hsds
          ports: [{containerPort: 6101}]
          startupProbe: {httpGet: {path: /info, port: 6101}}
          lifecycle:
            preStop: {sleep: {seconds: 5}}
      volumes:
        - {name: config, configMap: {name: own}}
