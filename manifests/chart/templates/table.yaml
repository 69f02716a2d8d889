# The daemons write `data`. It is omitted here, so that an upgrade or a rollback does not overwrite the table.
apiVersion: v1
kind: ConfigMap
{{ include "hsds.metadata" (list . "-table") }}
