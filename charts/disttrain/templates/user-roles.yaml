{{- /* Whoever may view or edit a namespace may do the same with its jobs. */ -}}
{{- if .Values.crd.install }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: disttrain-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [disttrain.dev]
    resources: [disttrainingjobs, disttrainingjobs/scale, disttrainingjobs/status]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: disttrain-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [disttrain.dev]
    resources: [disttrainingjobs]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [disttrain.dev]
    resources: [disttrainingjobs/scale]
    verbs: [update, patch]
{{- end }}
