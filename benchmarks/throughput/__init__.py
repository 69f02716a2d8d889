"""What the agent costs in throughput and latency, beside stock HSDS on loopback."""
