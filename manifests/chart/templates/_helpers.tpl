{{- define "hsds.selectorLabels" -}}
app.kubernetes.io/name: hsds
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "hsds.selectorString" -}}
{{ include "hsds.selectorLabels" . | replace ": " "=" | replace "\"" "" | replace "\n" "," }}
{{- end }}

{{- define "hsds.labels" -}}
{{ include "hsds.selectorLabels" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* Takes (list $ SUFFIX). The output ends inside `labels`, so that a caller can append labels. */}}
{{- define "hsds.metadata" -}}
{{- $ := first . -}}
metadata:
  name: {{ print $.Release.Name (last .) | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "hsds.labels" $ | nindent 4 }}
{{- end }}

{{/* `helm upgrade --reuse-values` omits a value that the previous chart did not have. */}}
{{- define "hsds.servicePort" -}}
{{ .Values.service.port | default 5101 | int }}
{{- end }}

{{- define "hsds.tableName" -}}
{{ .Release.Name }}-table
{{- end }}

{{/* 15 s of the grace period are reserved for the nodes' shutdown. The rest, less the linger, is split 1:2 between drain and flush. */}}
{{- define "hsds.timeoutFlags" -}}
{{- $gracePeriod := int .Values.terminationGracePeriodSeconds }}
{{- $overrides := .Values.roster.deadlines }}
{{- $linger := int (dig "linger" 5 $overrides) }}
{{- $available := sub $gracePeriod (add 15 $linger) }}
{{- $drain := int (dig "drainLimit" (max 1 (min (div $available 3) (sub $available (dig "flushLimit" 0 $overrides)))) $overrides) }}
{{- $flush := int (dig "flushLimit" (max 5 (sub $available $drain)) $overrides) }}
{{- if gt (add $drain $flush) $available }}
{{- fail (printf "roster.deadlines need a terminationGracePeriodSeconds of %d, not %d: a dn could be killed before it has flushed" (add $drain $flush $linger 15) $gracePeriod) }}
{{- end -}}
- --drain-limit={{ $drain }}
- --flush-limit={{ $flush }}
- --hold-limit={{ max 30 (add $drain $flush) }}
- --linger={{ $linger }}
{{- end }}

{{/* The HSDS settings that are derived from `storage` and `auth`, as JSON. */}}
{{- define "hsds.managedSettings" -}}
{{- $storage := .Values.storage }}
{{- $settings := dict
  "bucket_name" $storage.bucket
  "admin_user" .Values.auth.adminUser
  "allow_noauth" .Values.auth.allowAnonymous
  "password_file" "/etc/hsds-auth/passwd.txt"
  "groups_file" "/etc/hsds-auth/groups.txt"
}}
{{- if eq $storage.type "posix" }}
{{- $_ := set $settings "root_dir" "/data" }}
{{- else if eq $storage.type "s3" }}
{{- $_ := set $settings "aws_s3_gateway" $storage.s3.endpoint }}
{{- $_ := set $settings "aws_region" $storage.s3.region }}
{{- end }}
{{- toJson $settings }}
{{- end }}

{{- define "hsds.authSecretName" -}}
{{ .Values.auth.existingSecret | default (ternary "" (print .Release.Name "-auth") (empty .Values.auth.users)) }}
{{- end }}

{{/* Takes (list AMOUNT TOTAL ROUNDING). A percentage rounds down with 0, and up with 99. */}}
{{- define "hsds.resolvePodCount" -}}
{{- $amount := toString (first .) }}
{{- if hasSuffix "%" $amount }}
{{- div (trimSuffix "%" $amount | atoi | mul (index . 1) | add (last .)) 100 }}
{{- else }}
{{- $amount }}
{{- end }}
{{- end }}

{{/* Takes (list $ FILE). Replaces RELEASE_LABELS with matchers for the labels that the ServiceMonitor adds. */}}
{{- define "hsds.renderQueries" -}}
{{- $ := first . }}
{{- $.Files.Get (last .) | replace "RELEASE_LABELS" (printf "namespace=%q,service=\"%s-pods\"" $.Release.Namespace $.Release.Name) }}
{{- end }}
