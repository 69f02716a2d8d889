#!/bin/bash
# No exec: in the official image too, a shell remains PID 1 and the node never receives SIGTERM.
declare -A programs=([sn]=hsds-servicenode [dn]=hsds-datanode)
PYTHONUNBUFFERED=1 "${programs[$NODE_TYPE]}"
