apiVersion: v1
kind: Namespace
metadata:
  name: disttrain-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
