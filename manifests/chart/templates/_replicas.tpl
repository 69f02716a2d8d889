{{/*
The workload's `replicas`, or nothing if the manifest must omit it. It depends on the live workload:
Helm 4 refuses to change a field that `kubectl scale` has set, and removing a field that only Helm has set resets it to 1.
The annotation roster/replicas holds the chart's value for as long as the manifest has the field.
*/}}
{{- define "hsds.replicas" -}}
{{- $value := toString (int .Values.replicas) }}
{{- $live := lookup "apps/v1" .Values.kind .Release.Namespace .Release.Name }}
{{- $previousValue := dig "metadata" "annotations" "roster/replicas" "" $live }}
{{- $isScaled := false }}
{{- $isServerSide := false }}
{{- range dig "metadata" "managedFields" list $live }}
{{- $isScaled = or $isScaled (eq (get . "subresource") "scale") }}
{{- $isServerSide = or $isServerSide (and (eq .manager "helm") (eq .operation "Apply")) }}
{{- end }}
{{- if not .Values.autoscaling.enabled }}
{{- if and $isScaled (has $previousValue (list "" $value)) }}{{ int $live.spec.replicas }}{{ else }}{{ $value }}{{ end }}
{{- else if and $live (not (and $isScaled $isServerSide)) }}
{{- if or $previousValue (not (lookup "autoscaling/v2" "HorizontalPodAutoscaler" .Release.Namespace .Release.Name)) }}
{{- int $live.spec.replicas }}
{{- end }}
{{- end }}
{{- end }}
