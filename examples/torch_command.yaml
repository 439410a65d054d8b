apiVersion: disttrain.dev/v1alpha1
kind: DistTrainingJob
metadata: {name: torch-command}
spec:
  replicas: 2
  # Or, for two processes in each replica: [torchrun, --nproc-per-node=2, examples/torch_command.py]
  command: [python, examples/torch_command.py]
