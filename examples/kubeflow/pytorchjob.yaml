# disttrain convert examples/kubeflow/pytorchjob.yaml | disttrain submit -
# Any image with PyTorch will do.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: all-reduce
spec:
  nprocPerNode: "1"
  runPolicy:
    backoffLimit: 2
    ttlSecondsAfterFinished: 3600
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &template
        spec:
          containers:
            - name: pytorch
              image: disttrain-worker:0.1.0
              command: [torchrun, --no-python, python, -c]
              args:
                - |
                  import sys, torch, torch.distributed as dist
                  dist.init_process_group("gloo")
                  total = torch.tensor(dist.get_rank() + 1)
                  dist.all_reduce(total)
                  print(f"{sys.argv[1]} has the sum {total}")
                  dist.destroy_process_group()
                - node-$(RANK)
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *template
