# Two frontends and two GPU-free workers, with roster. docs/dynamo.md has the commands.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - stock
components:
  - ../../kustomize/dynamo
patches:
  - path: migration.yaml
