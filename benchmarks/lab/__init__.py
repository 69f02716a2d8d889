"""A one-node Kubernetes cluster that needs no Docker and no registry, and the fixtures that run on it."""
