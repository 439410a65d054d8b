apiVersion: v2
name: disttrain
description: One manifest takes a table to an exact model, on a laptop or on Kubernetes.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
