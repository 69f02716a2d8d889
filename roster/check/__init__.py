"""The manifest audit: parses YAML or JSON into Kubernetes objects and evaluates rules over all of them."""
