operator:
  # A whole image reference, built from Dockerfile.operator.
  image: disttrain-operator:0.1.0
  pullPolicy: IfNotPresent
  imagePullSecrets: []
  # One leads and the others stand by.
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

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
