{{- define "disttrain.operator" -}}
{{ .Release.Name }}-operator
{{- end }}

{{- define "disttrain.labels" -}}
app.kubernetes.io/name: disttrain-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "disttrain.subject" -}}
- kind: ServiceAccount
  name: {{ include "disttrain.operator" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* What the operator may do where jobs run. It never reads a Secret. */}}
{{- define "disttrain.rules" -}}
- apiGroups: [disttrain.dev]
  resources: [disttrainingjobs]
  verbs: [get, list, watch, delete]
- apiGroups: [disttrain.dev]
  resources: [disttrainingjobs/status]
  verbs: [update]
- apiGroups: [disttrain.dev]
  resources: [disttrainingjobs/finalizers]
  verbs: [update]
- apiGroups: [""]
  resources: [pods, services]
  verbs: [get, list, watch, create, delete]
- apiGroups: [""]
  resources: [pods/log, persistentvolumeclaims]
  verbs: [get]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [create]
- apiGroups: [""]
  resources: [events]
  verbs: [list, create]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [delete]
{{- end }}

{{/* A Service's name, unlike a release's, has no dot and starts with a letter. */}}
{{- define "disttrain.service" -}}
{{ regexReplaceAll "^[0-9]" (include "disttrain.operator" . | replace "." "-") "r${0}" }}
{{- end }}

{{/* The metadata of an object that others find by its labels. Takes the root, a name and labels. */}}
{{- define "disttrain.selectable" -}}
{{- $root := first . -}}
name: {{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{ merge (include "disttrain.labels" $root | fromYaml) (last . | default dict) | toJson }}
{{- end }}

{{/* The user's tolerations, and leaving a lost node as soon as ranks do. Kubernetes would wait 300 s. */}}
{{- define "disttrain.tolerations" -}}
{{- $all := .Values.operator.tolerations | default list }}
{{- $keys := list }}
{{- range $all }}
{{- if eq (.effect | default "NoExecute") "NoExecute" }}
{{- $keys = append $keys (.key | default "") }}
{{- end }}
{{- end }}
{{- range $taint, $seconds := dict "node.kubernetes.io/not-ready" 20 "node.kubernetes.io/unreachable" 0 }}
{{- if not (or (has $taint $keys) (has "" $keys)) }}
{{- $all = append $all (dict "key" $taint "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" $seconds) }}
{{- end }}
{{- end }}
{{- toYaml $all }}
{{- end }}
