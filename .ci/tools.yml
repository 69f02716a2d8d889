# What the checks and the cluster tests call.
name: tools
channels: [conda-forge]
dependencies:
  - actionlint
  - kubernetes-client=1.34
  - kubernetes-helm
  - kustomize
  - seaweedfs
