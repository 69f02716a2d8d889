"""Any gRPC, HTTP or TCP worker: one component in each pod, with a health check and a drain."""
