# First: disttrain run examples/graph_partition.yaml
apiVersion: disttrain.dev/v1alpha1
kind: DistTrainingJob
metadata: {name: shop-taste}
spec:
  replicas: 2
  graph: {partitioned: out/shop-parts}
  gnn: {model: graphsage, hidden: 32, fanout: [10, 5], epochs: 5, batchSize: 128}
  output: out/shop-taste
