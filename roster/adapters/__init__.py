"""One package for each service. Each implements `roster.core.adapter.ServiceAdapter`."""
