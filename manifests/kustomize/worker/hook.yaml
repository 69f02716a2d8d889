# The source of a replacement in kustomization.yaml. It is not part of the output.
apiVersion: roster.local/v1
kind: Hook
metadata:
  name: roster-drained
  annotations:
    config.kubernetes.io/local-config: "true"
preStop:
  httpGet:
    path: /drained
    port: 5200
