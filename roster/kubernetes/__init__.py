"""The Kubernetes client: configuration, list and watch, the table store and Events."""
