apiVersion: v1
kind: Service
metadata:
  name: hsds
spec:
  selector: {app: hsds}
  ports:
    - {name: http, port: 5101}
