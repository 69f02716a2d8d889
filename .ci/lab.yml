# What the lab's node runs.
name: lab
channels: [conda-forge]
dependencies:
  - cni-plugins
  - etcd
  - kubernetes-node=1.34
  - kubernetes-server=1.34
  - runc
