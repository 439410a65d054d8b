apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - disttrain.yaml
configurations:
  - worker-image.yaml
# Point these at your registry with `newName`, here or in an overlay.
images:
  - {name: disttrain-operator, newTag: 0.1.0}
  - {name: disttrain-worker, newTag: 0.1.0}
