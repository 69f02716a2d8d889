# A gRPC job server that exits at SIGTERM, with roster's readiness and drain.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - jobs
components:
  - ../../kustomize/worker
patches:
  - path: settings.yaml
images:
  # Build the Dockerfile, push it where the cluster can pull it, and name it here.
  - name: roster
    newTag: 0.2.0
