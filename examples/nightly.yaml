# Retrains every night into a dated folder of the claim `models`. See docs/retraining.md.
# Set the CronJob's image to your operator image, then: kubectl apply -f examples/nightly.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: nightly}
data:
  job.yaml: |
    apiVersion: disttrain.dev/v1alpha1
    kind: DistTrainingJob
    metadata: {name: nightly}
    spec:
      replicas: 2
      data: {train: sklearn://breast_cancer, validationFraction: 0.2}
      xgboost: {params: {max_depth: 3}, rounds: 50}
      qualityGate: {metric: auc, atLeast: 0.95}
      output: pvc://models/nightly # the CronJob adds the date to this and to the name
      runPolicy:
        activeDeadlineSeconds: 21600 # 6 hours
        ttlSecondsAfterFinished: 604800 # a week
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A pod that is lost is replaced, and follows the same job. A job's failure is final.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {operator: In, values: [1, 2]}
      template:
        spec:
          serviceAccountName: nightly
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: submit
              image: disttrain-operator:0.1.0
              command:
                - sh
                - -ec
                - |
                  day=$(date -u +%F)
                  exec disttrain submit /nightly/job.yaml \
                    --set "metadata.name=nightly-$day" \
                    --set "output=pvc://models/nightly/$day"
              volumeMounts:
                - {name: job, mountPath: /nightly, readOnly: true}
              resources:
                requests: {cpu: 10m, memory: 128Mi}
                limits: {memory: 256Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
          volumes:
            - {name: job, configMap: {name: nightly}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: nightly}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nightly}
rules:
  - apiGroups: [disttrain.dev]
    resources: [disttrainingjobs]
    verbs: [create, get, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nightly}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nightly}
subjects:
  - {kind: ServiceAccount, name: nightly}
