"""roster beside stock HSDS, on a cluster."""
