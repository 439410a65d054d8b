operator:
  # A whole image reference, built from Dockerfile.operator.
  image: disttrain-operator:0.1.0
  pullPolicy: IfNotPresent
  imagePullSecrets: []
  # One leads and the others stand by, so that jobs recover when its node is lost.
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  # Unless these say otherwise, the pods leave a node once it is unreachable, or not ready for 20 s.
  tolerations: []
  affinity: {}
  # Empty spreads the replicas over nodes, as far as there are any.
  topologySpreadConstraints: []

worker:
  # The image of jobs that name none, built from Dockerfile.worker.
  image: disttrain-worker:0.1.0
  # Empty leaves it to Kubernetes.
  pullPolicy: ""

# The namespaces whose jobs this operator runs, with a Role in each. Empty means the whole cluster.
namespaces: []

crd:
  # The CRD, its admission policy and the users' roles. Turn it off in a second release.
  install: true

# For jobs that leave them open, written as in a job's spec. A job keeps those that it began with.
jobDefaults:
  runPolicy: {}
  resources: {}
  template: {}

metrics:
  # A headless Service with the operator's port 8080.
  service:
    enabled: true
  # These two need the Prometheus Operator's CRDs, and the labels by which it selects them.
  podMonitor:
    enabled: false
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap, labelled for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
