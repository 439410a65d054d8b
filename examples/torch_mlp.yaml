apiVersion: disttrain.dev/v1alpha1
kind: DistTrainingJob
metadata: {name: torch-mlp}
spec:
  replicas: 2
  data: {train: sklearn://breast_cancer, validationFraction: 0.2}
  torch:
    model: mlp
    hidden: [64, 32]
    epochs: 20
    earlyStoppingEpochs: 5
  output: out/torch-mlp
