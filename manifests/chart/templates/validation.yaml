{{- /* Unsafe combinations of values. They are rejected here because a schema error cannot state a reason. */}}
{{- $values := .Values }}
{{- $autoscaling := $values.autoscaling }}
{{- $minReplicas := int (ternary $autoscaling.minReplicas $values.replicas $autoscaling.enabled) }}
{{- $zeroAmounts := list "0" "0%" }}

{{- if not (regexMatch "^[a-z]([-a-z0-9]*[a-z0-9])?$" .Release.Name) }}
{{- fail "the release name becomes the Service's: start it with a letter, and use only a-z, 0-9 and -" }}
{{- end }}

{{- if and $autoscaling.enabled (gt (int $autoscaling.minReplicas) (int $autoscaling.maxReplicas)) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- range $name := list "roster" "sn" "dn" }}
{{- $resources := dig $name "resources" dict $values.AsMap }}
{{- if and $autoscaling.enabled (not (dig "requests" "cpu" (dig "limits" "cpu" "" $resources) $resources)) }}
{{- fail (printf "autoscaling needs %s.resources.requests.cpu: utilization is a share of the request" $name) }}
{{- end }}
{{- end }}

{{- if eq $values.kind "StatefulSet" }}
{{- if eq $minReplicas 1 }}
{{- fail "a StatefulSet of 1 replica has no pod serving during a rollout: use 2 replicas, or a Deployment" }}
{{- end }}
{{- else }}
{{- $unavailable := include "hsds.resolvePodCount" (list $values.strategy.maxUnavailable $minReplicas 0) | int }}
{{- $surge := include "hsds.resolvePodCount" (list $values.strategy.maxSurge $minReplicas 99) | int }}
{{- if and (has (toString $values.strategy.maxUnavailable) $zeroAmounts) (has (toString $values.strategy.maxSurge) $zeroAmounts) }}
{{- fail "strategy.maxUnavailable and strategy.maxSurge are both 0, so a rollout could never begin" }}
{{- end }}
{{- /* When both round to 0, Kubernetes takes one pod down. */}}
{{- if and $minReplicas (ge (max $unavailable (ternary 1 0 (eq $surge 0))) $minReplicas) }}
{{- fail (printf "strategy lets a rollout take down all %d replicas: lower maxUnavailable, or add replicas" $minReplicas) }}
{{- end }}
{{- end }}

{{- $budget := $values.podDisruptionBudget }}
{{- if and $budget.enabled (has (toString $budget.maxUnavailable) $zeroAmounts) }}
{{- fail "podDisruptionBudget.maxUnavailable of 0 would block every node drain" }}
{{- end }}
{{- if and $budget.enabled (hasKey $budget "minAvailable") }}
{{- if hasKey $budget "maxUnavailable" }}
{{- fail "podDisruptionBudget takes minAvailable or maxUnavailable, not both" }}
{{- end }}
{{- if and $minReplicas (ge (include "hsds.resolvePodCount" (list $budget.minAvailable $minReplicas 99) | int) $minReplicas) }}
{{- fail (printf "podDisruptionBudget.minAvailable allows no eviction at %d replicas, so it would block every node drain" $minReplicas) }}
{{- end }}
{{- end }}

{{- $storage := $values.storage }}
{{- if and $storage.posix.existingClaim $storage.posix.hostPath }}
{{- fail "storage.posix takes existingClaim or hostPath, not both" }}
{{- end }}
{{- if and (eq $storage.type "s3") (not $storage.s3.endpoint) }}
{{- fail "storage.s3.endpoint is required: without it HSDS does not use S3" }}
{{- end }}
{{- if and (eq $storage.type "azure") (not $storage.azure.existingSecret) }}
{{- fail "storage.azure.existingSecret is required: it holds the connection string" }}
{{- end }}
{{- range $type, $key := dict "s3" "endpoint" "azure" "existingSecret" }}
{{- if and (dig $type $key "" $storage) (ne $storage.type $type) }}
{{- fail (printf "storage.%s.%s is set but storage.type is %s, so the data would not go there" $type $key $storage.type) }}
{{- end }}
{{- end }}

{{- if and $values.auth.existingSecret $values.auth.users }}
{{- fail "auth takes existingSecret or users, not both" }}
{{- end }}

{{- if and (dig "ingress" "enabled" false $values.AsMap) (not $values.ingress.host) }}
{{- fail "ingress.host is required: it names the rule and the certificate" }}
{{- end }}
{{- range $values.extraContainers }}
{{- if has .name (list "roster" "sn" "dn") }}
{{- fail (printf "extraContainers: the chart already has a container named %s" .name) }}
{{- end }}
{{- end }}

{{- /* HSDS reads each setting from the environment too, in upper case. */}}
{{- $managedKeys := concat (list "head_port" "sn_port" "dn_port" "root_dir" "aws_s3_gateway") (include "hsds.managedSettings" . | fromJson | keys) }}
{{- range $key, $_ := $values.hsds.settings }}
{{- if has $key $managedKeys }}
{{- fail (printf "hsds.settings.%s is set by the chart: ports are fixed, and the rest is under storage and auth" $key) }}
{{- end }}
{{- if has $key (list "aws_access_key_id" "aws_secret_access_key" "azure_connection_string" "password_salt") }}
{{- fail (printf "hsds.settings.%s would be visible in the pod spec: set it from a Secret" $key) }}
{{- end }}
{{- end }}
{{- range concat $values.hsds.env $values.sn.env $values.dn.env }}
{{- if has .name (list "HEAD_PORT" "SN_PORT" "DN_PORT") }}
{{- fail (printf "env %s is set by the chart: roster and the nodes must agree on it" .name) }}
{{- end }}
{{- end }}

{{- range $values.roster.extraArgs }}
{{- if hasPrefix "--flush-margin" . }}
{{- fail "roster.extraArgs: roster has no flag --flush-margin" }}
{{- end }}
{{- if regexMatch "^(-l|--(mode|selector|table|state-dir|[a-z]+-port|drain-limit|flush-limit|write-mode|linger)(=|$))" . }}
{{- fail (printf "roster.extraArgs: %s is set by the chart; see roster.deadlines and roster.writeMode" .) }}
{{- end }}
{{- end }}

{{- range $label, $_ := include "hsds.selectorLabels" . | fromYaml }}
{{- if hasKey $values.podLabels $label }}
{{- fail (printf "podLabels must not set %s: it is part of roster's pod selector" $label) }}
{{- end }}
{{- end }}
