# First: disttrain run examples/graph_links.yaml
apiVersion: disttrain.dev/v1alpha1
kind: DistTrainingJob
metadata: {name: shop-recommend}
spec:
  replicas: 2
  graph:
    edges:
      - {type: buys, from: user, to: item, source: out/shop/purchases.csv, src: user, dst: item}
  predict: {model: out/shop-links, topK: 5}
  output: out/shop-recommendations
