# Generated from the chart by ../generate.py. Do not edit.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hsds-table
