apiVersion: disttrain.dev/v1alpha1
kind: DistTrainingJob
metadata: {name: torch-function}
spec:
  replicas: 2
  data: {train: sklearn://digits, categorical: [target], validationFraction: 0.2}
  torch:
    function: examples/torch_function.py:main
    params: {rate: 0.01}
    epochs: 5
  output: out/torch-function
