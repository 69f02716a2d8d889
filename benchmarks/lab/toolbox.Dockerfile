# Generates load and injects faults from inside the cluster. roster's image supplies the load generator.
ARG BASE=localhost/roster:test
FROM ${BASE}
USER 0:0
RUN command -v iptables || (apt-get update && apt-get install -y --no-install-recommends iptables)
ENTRYPOINT []
CMD ["sleep", "infinity"]
