"""The daemon: its task tree, its endpoints and its metrics. It knows a service only by its adapter."""
