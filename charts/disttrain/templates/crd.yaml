{{- /* A template, since Helm never upgrades what is in crds/. */ -}}
{{- if .Values.crd.install }}
{{ .Files.Get "generated/crd.yaml" }}
{{- end }}
