{{- define "hsds.dashboard" -}}
title: HSDS {{ .Release.Namespace }}/{{ .Release.Name }}
uid: roster-{{ print .Release.Namespace "/" .Release.Name | sha256sum | trunc 16 }}
schemaVersion: 39
time: {from: now-1h, to: now}
refresh: 30s
templating:
  list: [{name: datasource, type: datasource, query: prometheus}]
panels:
  {{- range $panelIndex, $panel := (include "hsds.renderQueries" (list . "files/panels.yaml") | fromYaml).panels }}
  - id: {{ add1 $panelIndex }}
    type: timeseries
    title: {{ quote .title }}
    datasource: {type: prometheus, uid: "${datasource}"}
    gridPos: {x: {{ mod $panelIndex 3 | mul 8 }}, "y": {{ div $panelIndex 3 | mul 8 }}, w: 8, h: 8}
    fieldConfig:
      defaults: {min: 0, unit: {{ .unit | default "short" }}}
    targets:
      {{- range $queryIndex, $legend := keys .queries | sortAlpha }}
      - {refId: q{{ $queryIndex }}, legendFormat: {{ quote $legend }}, expr: {{ get $panel.queries $legend | quote }}}
      {{- end }}
  {{- end }}
{{- end }}

{{- if .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "hsds.metadata" (list . "-dashboard") }}
    {{- with .Values.monitoring.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  {{ .Release.Namespace }}-{{ .Release.Name }}.json: {{ include "hsds.dashboard" . | fromYaml | toJson | quote }}
{{- end }}
