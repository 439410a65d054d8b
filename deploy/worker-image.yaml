# Lets `images` reach the worker's image, which the operator gets as an environment variable.
images:
  - {kind: Deployment, path: "spec/template/spec/containers[]/env[]/value"}
