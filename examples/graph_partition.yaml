# First: python examples/graph_tables.py
apiVersion: disttrain.dev/v1alpha1
kind: DistTrainingJob
metadata: {name: shop-parts}
spec:
  replicas: 2
  graph:
    nodes:
      - {type: user, source: out/shop/users.csv, id: name, features: [age], label: taste, split: split}
      - {type: item, source: out/shop/items.csv, features: [vector]}
    edges:
      - {type: buys, from: user, to: item, source: out/shop/purchases.csv, src: user, dst: item, undirected: true}
  partition: {parts: 3, export: [pyg, dgl]}
  output: out/shop-parts
