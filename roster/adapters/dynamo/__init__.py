"""NVIDIA Dynamo: a worker is ready once every serving frontend has routed a request through it."""
