{{- define "hsds.podTemplate" -}}
metadata:
  labels:
    {{- include "hsds.selectorLabels" . | nindent 4 }}
    {{- with .Values.podLabels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations:
    {{- /* Without the second, Cluster Autoscaler removes no node that runs one of these pods. */}}
    {{- $hasHostPath := and (eq .Values.storage.type "posix") .Values.storage.posix.hostPath }}
    {{- $annotations := dict
      "kubectl.kubernetes.io/default-container" "roster"
      "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" (print "roster-state,generated-config" (empty $hasHostPath | ternary "" ",data"))
    }}
    {{- mergeOverwrite $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 4 }}
    {{- with .Values.auth.users }}
    # HSDS reads passwords only at start.
    checksum/users: {{ toJson . | sha256sum }}
    {{- end }}
spec:
  serviceAccountName: {{ .Release.Name | quote }}
  # Only roster gets a token.
  automountServiceAccountToken: false
  # A Service named sn, dn or head would otherwise set HSDS's SN_PORT, DN_PORT or HEAD_PORT.
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
  securityContext: {{- toYaml .Values.podSecurityContext | nindent 4 }}
  {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- with get $.Values $key }}
  {{ $key }}: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  {{- with .Values.topologySpreadConstraints }}
  topologySpreadConstraints:
    {{- $defaultSelector := dict "labelSelector" (dict "matchLabels" (include "hsds.selectorLabels" $ | fromYaml)) }}
    {{- range . }}
    - {{ hasKey . "labelSelector" | ternary . (merge (dict) . $defaultSelector) | toYaml | indent 6 | trim }}
    {{- end }}
  {{- end }}
  initContainers:
    {{- include "hsds.daemonContainer" . | nindent 4 }}
  containers:
    {{- include "hsds.nodeContainer" (list . "sn" "gate" 5101) | nindent 4 }}
    {{- include "hsds.nodeContainer" (list . "dn" "dn" 6101) | nindent 4 }}
    {{- with .Values.extraContainers }}{{ toYaml . | nindent 4 }}{{ end }}
  volumes:
    - name: roster-state
      emptyDir: {}
    - name: roster-token
      projected:
        sources:
          - serviceAccountToken: {path: token}
          - configMap:
              name: kube-root-ca.crt
              items: [{key: ca.crt, path: ca.crt}]
          - downwardAPI:
              items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
    - name: generated-config
      emptyDir: {medium: Memory, sizeLimit: 1Mi}
    {{- with include "hsds.authSecretName" . }}
    - name: auth
      secret: {secretName: {{ quote . }}}
    {{- end }}
    {{- if eq .Values.storage.type "posix" }}
    - name: data
      {{- with .Values.storage.posix.hostPath }}
      hostPath: {path: {{ quote . }}, type: Directory}
      {{- else }}
      persistentVolumeClaim:
        claimName: {{ .Values.storage.posix.existingClaim | default (print .Release.Name "-data") | quote }}
      {{- end }}
    {{- end }}
    {{- with .Values.volumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}

{{/* A native sidecar: it starts before the nodes and stops after them. */}}
{{- define "hsds.daemonContainer" -}}
- name: roster
  image: {{ .Values.roster.image | quote }}
  imagePullPolicy: {{ .Values.imagePullPolicy }}
  restartPolicy: Always
  args:
    - run
    - --mode=lead
    - --selector={{ include "hsds.selectorString" . }}
    - --table={{ include "hsds.tableName" . }}
    {{- /* `helm upgrade --reuse-values` omits a value that the previous chart did not have. */}}
    {{- with .Values.roster.writeMode }}
    - --write-mode={{ . }}
    {{- end }}
    {{- include "hsds.timeoutFlags" . | nindent 4 }}
    {{- with .Values.roster.extraArgs }}{{ toYaml . | nindent 4 }}{{ end }}
  env:
    - name: ROSTER_POD_NAME
      valueFrom: {fieldRef: {fieldPath: metadata.name}}
    {{- with .Values.roster.env }}{{ toYaml . | nindent 4 }}{{ end }}
  ports:
    - {name: roster, containerPort: 5200}
  # The shortest period. The daemon also delays its response while the pod is joining.
  readinessProbe:
    httpGet: {path: /readyz, port: 5200}
    periodSeconds: 1
    timeoutSeconds: 3
    failureThreshold: 3
  livenessProbe:
    httpGet: {path: /livez, port: 5200}
    initialDelaySeconds: 10
    periodSeconds: 10
    timeoutSeconds: 5
    failureThreshold: 3
  resources: {{- toYaml .Values.roster.resources | nindent 4 }}
  securityContext: {{- toYaml .Values.containerSecurityContext | nindent 4 }}
  volumeMounts:
    - {name: roster-state, mountPath: /var/lib/roster}
    - {name: roster-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
    {{- with .Values.roster.volumeMounts }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}

{{/* Takes (list $ ROLE PORT_NAME PORT). A node needs no readiness probe and no preStop hook: the daemon's probe covers the pod, and the agent handles SIGTERM. */}}
{{- define "hsds.nodeContainer" -}}
{{- $ := first . }}
{{- $role := index . 1 }}
{{- $nodeValues := get $.Values $role }}
{{- $settings := merge (include "hsds.managedSettings" $ | fromJson) $.Values.hsds.settings }}
{{- $storage := $.Values.storage -}}
- name: {{ $role }}
  image: {{ $.Values.hsds.image | quote }}
  imagePullPolicy: {{ $.Values.imagePullPolicy }}
  command: [python, -c, {{ $.Files.Get "files/start.py" | toJson }}]
  # Kubernetes would expand $(NAME) in a setting.
  args: [{{ $role }}, {{ toJson $settings | replace "$" "$$" | toJson }}, /var/lib/roster/agent.pyz, "30"]
  env:
    - {name: NODE_TYPE, value: {{ $role }}}
    - {name: HEAD_PORT, value: "5100"}
    - {name: SN_PORT, value: "5101"}
    - {name: GENERATED_CONFIG_DIR, value: /run/hsds}
    - {name: PYTHONUNBUFFERED, value: "1"}
    {{- $secretKeys := dict "s3" (list "aws_access_key_id" "aws_secret_access_key") "azure" (list "azure_connection_string") }}
    {{- with $secret := dig $storage.type "existingSecret" "" $storage }}
    {{- range get $secretKeys $storage.type }}
    - name: {{ upper . }}
      valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}}}
    {{- end }}
    {{- end }}
    {{- with concat $.Values.hsds.env $nodeValues.env }}{{ toYaml . | nindent 4 }}{{ end }}
  ports:
    - {name: {{ index . 2 }}, containerPort: {{ last . }}}
  livenessProbe:
    exec:
      command: [python, -ISc, {{ $.Files.Get "files/liveness_probe.py" | toJson }}, "5200", {{ $role }}]
    initialDelaySeconds: 30
    periodSeconds: 30
    timeoutSeconds: 15
    failureThreshold: 2
  resources: {{- toYaml $nodeValues.resources | nindent 4 }}
  securityContext: {{- toYaml $.Values.containerSecurityContext | nindent 4 }}
  volumeMounts:
    - {name: roster-state, mountPath: /var/lib/roster, readOnly: true}
    - {name: generated-config, mountPath: /run/hsds}
    {{- if and (eq $role "sn") (include "hsds.authSecretName" $) }}
    - {name: auth, mountPath: /etc/hsds-auth, readOnly: true}
    {{- end }}
    {{- if eq $storage.type "posix" }}
    - {name: data, mountPath: /data}
    {{- end }}
    {{- with $.Values.hsds.volumeMounts }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
