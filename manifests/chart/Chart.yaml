apiVersion: v2
name: hsds-roster
description: HSDS with roster in lead mode
version: 0.2.0
appVersion: 0.2.0
# Native sidecar containers require 1.29.
kubeVersion: ">=1.29.0-0"
