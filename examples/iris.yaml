# yaml-language-server: $schema=../schema/disttrainingjob.schema.json
# disttrain run examples/iris.yaml
apiVersion: disttrain.dev/v1alpha1
kind: DistTrainingJob
metadata:
  name: iris
spec:
  replicas: 2
  data:
    train: sklearn://iris
    validationFraction: 0.2
  xgboost:
    params: {objective: "multi:softprob", max_depth: 3, eta: 0.1}
    rounds: 100
    earlyStoppingRounds: 10
  output: out/iris # on a cluster: pvc://claim/iris, oss://bucket/iris or s3://bucket/iris
