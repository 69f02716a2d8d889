# Headless HSDS with roster in observe mode. The namespace must already have:
# - a ReadWriteMany claim `hsds-data` that contains the directory `hsds`;
# - a Secret `hsds-passwords` with the key `passwd.txt`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - hsds
components:
  - ../kustomize/observe
images:
  # Build the Dockerfile, push it where the cluster can pull it, and name it here.
  - name: roster
    newTag: 0.2.0
