# First: python examples/graph_tables.py
apiVersion: disttrain.dev/v1alpha1
kind: DistTrainingJob
metadata: {name: shop-links}
spec:
  replicas: 2
  graph:
    edges:
      - {type: buys, from: user, to: item, source: out/shop/purchases.csv, src: user, dst: item}
  gnn: {task: link, fanout: [10, 5], epochs: 4, embeddings: true}
  output: out/shop-links
