# The initial objects of each namespace. Pods share storage through a hostPath, so they run on one node.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: $namespace
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 1Gi}
  hostPath: {path: /var/lib/roster-tests/$namespace, type: DirectoryOrCreate}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hsds-data
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
  storageClassName: ""
  volumeName: $namespace
---
apiVersion: v1
kind: Secret
metadata:
  name: hsds-passwords
stringData:
  passwd.txt: |
    admin:admin
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: toolbox
---
apiVersion: v1
kind: Pod
metadata:
  name: toolbox
  labels: {app: toolbox}
spec:
  serviceAccountName: toolbox
  # To signal the processes of other pods and enter their network namespaces.
  hostPID: true
  containers:
    - name: toolbox
      image: $toolbox
      command: [sh, -c, "chmod 777 /data && mkdir -p -m 777 /data/hsds /data/other && exec sleep infinity"]
      securityContext:
        capabilities: {add: [NET_ADMIN, SYS_ADMIN, SYS_PTRACE]}
      volumeMounts: [{name: data, mountPath: /data}]
  volumes:
    - name: data
      hostPath: {path: /var/lib/roster-tests/$namespace, type: DirectoryOrCreate}
