# The flags of Kubeflow's XGBoost example. With --builtin, its image is not needed:
# disttrain convert --builtin examples/kubeflow/xgboostjob.yaml | disttrain run - --set output=out/iris
apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata:
  name: iris-train
spec:
  xgbReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &template
        spec:
          containers:
            - name: xgboost
              image: registry.example.com/xgboost-iris:1
              ports: [{name: xgboostjob-port, containerPort: 9991}]
              args:
                - --job_type=Train
                - --xgboost_parameter=objective:multi:softprob,num_class:3,max_depth:3
                - --n_estimators=20
                - --learning_rate=0.3
                - --model_storage_type=oss
                - --model_path=models/iris
                - --oss_param=endpoint:https://oss.example.com,access_id:EXAMPLE-ID,access_key:EXAMPLE-KEY,access_bucket:team
    Worker:
      replicas: 2
      restartPolicy: Never
      template: *template
