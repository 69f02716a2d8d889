# Dynamo without roster or the operator. It stands for your own manifests.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - frontend.yaml
  - rbac.yaml
  - worker.yaml
patches:
  - path: runtime.yaml
    target: {kind: Deployment}
