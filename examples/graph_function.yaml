# First: disttrain run examples/graph_partition.yaml
apiVersion: disttrain.dev/v1alpha1
kind: DistTrainingJob
metadata: {name: shop-function}
spec:
  replicas: 2
  graph: {partitioned: out/shop-parts}
  torch: {function: "examples/graph_function.py:main", epochs: 4}
  output: out/shop-function
