# What frontends and workers have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dynamo
spec:
  template:
    spec:
      serviceAccountName: dynamo
      enableServiceLinks: false
      containers:
        - name: main
          env:
            - {name: DYN_DISCOVERY_BACKEND, value: kubernetes}
            - {name: DYN_REQUEST_PLANE, value: tcp}
            - {name: DYN_EVENT_PLANE, value: zmq}
            - {name: DYN_SDK_DISABLE_ANSI_LOGGING, value: "1"}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: DYN_TCP_RPC_HOST, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: DYN_TCP_RESPONSE_STREAM_HOST, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: DYN_EVENT_PLANE_HOST, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
