"""True readiness and safe rollouts on Kubernetes."""
