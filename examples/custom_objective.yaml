apiVersion: disttrain.dev/v1alpha1
kind: DistTrainingJob
metadata: {name: custom-objective}
spec:
  replicas: 2
  data: {train: sklearn://diabetes, validationFraction: 0.2}
  xgboost:
    function: examples/custom_objective.py:main
    params: {max_depth: 2, eta: 0.1, base_score: 150}
    rounds: 40
  output: out/custom-objective
