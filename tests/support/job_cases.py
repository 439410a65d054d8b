"""Jobs that `disttrain validate` and `kubectl apply` must judge alike."""

from disttrain.job.spec import MAX_REPLICAS, MAX_SPEC_KIB
from tests.support.cluster_namespace import job


def training(name="job", data=None, xgboost=None, **spec):
    data = {"train": "oss://bucket/train/", "label": "y"} | (data or {})
    return job(name, **{"data": data, "xgboost": xgboost or {}, "output": "s3://b/out"} | spec)


def neural(torch, **data):
    return job("job", data={"train": "t", "label": "y"} | data, torch=torch, output="s3://b/out")


def graphed(graph=None, **task):
    tables = {"nodes": [{"source": "n.csv"}], "edges": [{"source": ["e.csv"], "from": "node"}]}
    return job("job", graph=tables | (graph or {}), output="o", **task)


def _padded(size):
    env = [{"name": "PAD", "value": "é" * (size // 2)}]
    template = {"spec": {"containers": [{"name": "trainer", "env": env}]}}
    return job("job", command=["true"], template=template)


_PARTITIONED = {"nodes": None, "edges": None, "partitioned": "oss://b/parts"}
_GATE = {"metric": "auc", "atLeast": 0.9}
_NO_WORSE = {"metric": "auc", "noWorse": True}
_FUNCTION = {"function": "a:b"}

_SPACE = {
    "max_depth": {"min": 3, "max": 9},
    "learning_rate": [0.1, 1],
    "grow_policy": ["lossguide"],
}
_OWN_SEARCH = {"metric": "my score", "goal": "maximize", "space": {"any": [{"thing": 1}]}}


def searching(space, **spec):
    return training(tune={"space": space}, **spec)


ACCEPTED = {
    "search": training(tune={"folds": 5, "metric": "error@0.3", "space": _SPACE}),
    "search that stops on folds": training(tune={}, xgboost={"earlyStoppingRounds": 5}),
    "search of a function": training(tune=_OWN_SEARCH, xgboost=_FUNCTION),
    "search of a graph": graphed(
        gnn={},
        tune={"space": {"hidden": [8, [8, 8]], "dropout": {"min": 0.1, "max": 0.5, "log": True}}},
    ),
    "long name": training("1." + "a" * 61),
    "list of files": training(data={"train": ["pvc://c/a..b", "/d/b.csv"], "validation": "v.csv"}),
    "each cloud": training(
        data={"train": ["gs://b/k", "az://c/k", "abfss://c@me.dfs.core.windows.net/k"]},
        output="abfss://c@me.dfs.core.chinacloudapi.cn",
    ),
    "numbered columns": training(data={"label": 0, "ignore": [1, "id"], "positiveLabel": True}),
    "many features": training(data={"features": [f"f{n}" for n in range(9000)]}),
    "quantities": training(resources={"requests": {"cpu": 0.5}, "limits": {"memory": "4Gi"}}),
    "early stopping": training(data={"validation": ["v"]}, xgboost={"earlyStoppingRounds": 5}),
    "parameters": training(xgboost={"params": {"eta": 0.1, "eval_metric": ["auc", "logloss"]}}),
    "quantiles": training(xgboost={"quantiles": [0.1, 0.5, 0.9]}, replicas=3),
    "function": training(xgboost={"function": "train.py:main"}),
    "continued": training(xgboost={"from": "pvc://models/march", "rounds": 5}),
    "network": neural({"model": "mlp", "hidden": [8], "earlyStoppingEpochs": 2}, validation="v"),
    "torch without data": job("job", torch={"function": "a:b", "params": {"x": 1}}, output="o"),
    "gate": training(data={"validation": "v"}, qualityGate=_GATE | {"atMost": 1}),
    "gate on a function": training(xgboost={"function": "a:b"}, qualityGate=_GATE),
    "no worse": training(data={"testFraction": 0.1}, qualityGate=_NO_WORSE | {"tolerance": 0.01}),
    "a snapshot": training(data={"train": "iceberg://c/db/t", "asOf": 2**63 - 1}),
    "an earlier time": job(
        "job", predict={"model": "m", "input": "t", "asOf": "2024-01-31"}, output="o"
    ),
    "chosen rows": training(data={"where": "plan != 'trial' and \"monthly fee\" > 0"}),
    "chosen input": job("job", predict={"model": "m", "input": "t", "where": "a > 0"}, output="o"),
    "split by time": training(data={"split": {"time": "day"}, "test": ["a", "b"]}),
    "split by group": training(
        data={"split": {"group": 3}, "validationFraction": 0.5, "testFraction": 0.4}
    ),
    "balanced classes": training(data={"classWeight": "balanced", "segments": ["country", 2]}),
    "weighted classes": training(data={"classWeight": {"yes": 5, "no": 0.5}}),
    "tracked": training(tracking={"mlflow": {"experiment": "/a b/客户", "registerAs": "a.b-c"}}),
    "tracked graph": graphed(gnn={}, tracking={"mlflow": {}}),
    "chosen threshold": training(threshold={"maximize": "f1"}),
    "given threshold": training(xgboost={"rounds": 5}, threshold={"value": 0.3}),
    "partition": graphed(partition={"parts": 8, "export": ["pyg", "dgl"]}),
    "one width": graphed(gnn={"hidden": 16, "fanout": [-1, 5]}),
    "earlier parts": graphed(_PARTITIONED, gnn={"model": "graphsage", "hidden": [16, 8]}),
    "links of edges alone": graphed({"nodes": None}, gnn={"task": "link", "testFraction": 0}),
    "best new links": graphed(predict={"model": "m", "topK": 3, "embeddings": True}),
    "graph function": graphed(torch={"function": "a:b"}),
    "elastic": training(replicas=3, minReplicas=3),
    "most replicas": job("job", command=["true"], replicas=MAX_REPLICAS),
    "prediction": job("job", predict={"model": "m", "input": "odps://p/tables/t"}, output="o"),
    "large spec": _padded((MAX_SPEC_KIB - 1) * 1024),
}

# Each with words that both refusals hold.
REFUSED = {
    "search of no model": (graphed(partition={"parts": 2}, tune={}), "tune is only for"),
    "search from a model": (training(tune={}, xgboost={"from": "o"}), "cannot go with from"),
    "unknown search metric": (training(tune={"metric": "acu"}), "tune.metric"),
    "goal of a known metric": (training(tune={"goal": "maximize"}), "only for a function"),
    "function search without a goal": (
        training(tune=_OWN_SEARCH | {"goal": None}, xgboost=_FUNCTION),
        "minimize or maximize",
    ),
    "function search without a space": (
        training(tune={"metric": "auc"}, xgboost=_FUNCTION),
        "tune.space must name",
    ),
    "function folds without validation": (
        training(tune=_OWN_SEARCH | {"folds": 3}, xgboost=_FUNCTION),
        "tune.folds needs",
    ),
    "unknown searched parameter": (searching({"max_dept": [3]}), "colsample_bynode, colsample_"),
    "one searched value": (searching({"max_depth": 3}), "must be a range"),
    "backward range": (searching({"eta": {"min": 1, "max": 0.1}}), "below max"),
    "logarithm of 0": (searching({"eta": {"min": 0, "max": 1, "log": True}}), "above 0"),
    "range past a limit": (searching({"subsample": {"min": 0.5, "max": 2}}), "tune.space"),
    "half a level": (searching({"max_depth": [2.5]}), "tune.space"),
    "range of words": (searching({"grow_policy": {"min": 0, "max": 1}}), "tune.space"),
    "searched and set": (
        searching({"eta": [0.1]}, xgboost={"params": {"eta": 0.1}}),
        "search it or set it",
    ),
    "version below 0": (training(data={"asOf": -1}), "asOf"),
    "name too long": (training("a" * 64), "at most 63 characters"),
    "name with capitals": (training("Income"), "name"),
    "no task": (job("job", output="o"), "set exactly one of"),
    "two tasks": (training(command=["true"]), "set exactly one of"),
    "no output": (training(output=None), "output is required"),
    "no data": (job("job", xgboost={}, output="o"), "xgboost needs data"),
    "unread data": (job("job", command=["true"], data={"train": "t"}), "data is read only by"),
    "unknown field": (training(xgboost={"round": 5}), "xgboost.round"),
    "more at least than in all": (training(minReplicas=2), "minReplicas cannot be more than"),
    "too many replicas": (training(replicas=MAX_REPLICAS + 1), "replicas"),
    "spec too large": (_padded(MAX_SPEC_KIB * 1024), "larger than 100 KiB"),
    "nothing to stop on": (training(xgboost={"earlyStoppingRounds": 5}), "needs data.validation"),
    "stopping a function": (
        training(data={"validation": "v"}, xgboost={"function": "a:b", "earlyStoppingRounds": 5}),
        "no effect on a function",
    ),
    "quantiles of a function": (
        training(xgboost={"function": "a:b", "quantiles": [0.5]}),
        "no effect on a function",
    ),
    "quantiles in percent": (training(xgboost={"quantiles": [10, 90]}), "xgboost.quantiles"),
    "neither depth": (neural({}), "either model or function"),
    "both depths": (neural({"model": "mlp", "function": "a:b"}), "either model or function"),
    "network without data": (job("job", torch={"model": "mlp"}, output="o"), "model needs data"),
    "ranking network": (neural({"model": "mlp"}, group="q"), "cannot rank"),
    "no epoch to stop on": (neural({"model": "mlp", "earlyStoppingEpochs": 2}), "needs data.valid"),
    "layers of a function": (neural({"function": "a:b", "hidden": [8]}), "hidden has no effect"),
    "rate of a function": (neural({"function": "a:b", "learningRate": 1}), "Rate has no effect"),
    "nothing to gate on": (training(qualityGate=_GATE), "qualityGate needs validation or test"),
    "gate on a command": (job("job", command=["true"], qualityGate=_GATE), "trains a model"),
    "gate without a bar": (training(qualityGate={"metric": "auc"}), "set atLeast, atMost or"),
    "no worse function": (training(xgboost=_FUNCTION, qualityGate=_NO_WORSE), "noWorse is only"),
    "no worse graph": (graphed(gnn={}, qualityGate=_NO_WORSE), "noWorse is only"),
    "idle tolerance": (training(qualityGate=_GATE | {"tolerance": 0.1}), "without noWorse"),
    "negative tolerance": (training(qualityGate=_NO_WORSE | {"tolerance": -1}), "tolerance"),
    "impassable gate": (training(qualityGate=_GATE | {"atMost": 0.5}), "no model could pass"),
    "no graph": (job("job", gnn={}, output="o"), "gnn needs graph"),
    "unread graph": (graphed(command=["true"]), "graph is read only by"),
    "two graphs": (graphed({"chunked": "c"}, gnn={}), "set exactly one of nodes"),
    "edges of chunks": (graphed({"nodes": None, "chunked": "c"}, gnn={}), "set exactly one of"),
    "edge type of nodes": (graphed(gnn={"edgeType": "edge"}), "only for task: link"),
    "node type of links": (graphed(gnn={"task": "link", "nodeType": "a"}), "only for task: node"),
    "no links left": (graphed(gnn={"task": "link", "testFraction": 0.96}), "leave no links"),
    "nothing to predict": (job("job", predict={"model": "m"}, output="o"), "input or a graph"),
    "best of a table": (
        job("job", predict={"model": "m", "input": "t", "topK": 3}, output="o"),
        "need a graph",
    ),
    "parts of parts": (graphed(_PARTITIONED, partition={"parts": 2}), "is for training"),
    "path as a type": (graphed({"nodes": [{"type": "../a", "source": "n"}]}, gnn={}), "type"),
    "keys in a graph": (graphed({"nodes": [{"source": "s3://a:b@c/d"}]}, gnn={}), "credentials"),
    "assigned at random": (
        graphed(partition={"parts": 2, "method": "random", "assignments": "a"}),
        "either assignments or method",
    ),
    "PyG by source": (
        graphed(partition={"parts": 2, "assignEdges": "bySrc", "export": ["pyg"]}),
        "use assignEdges: byDst",
    ),
    "two validations": (training(data={"validation": "v", "validationFraction": 0.2}), "not both"),
    "two tests": (training(data={"test": "t", "testFraction": 0.2}), "test or testFraction, not"),
    "all held out": (training(data={"validationFraction": 0.5, "testFraction": 0.5}), "no rows"),
    "empty where": (training(data={"where": ""}), "data.where"),
    "empty split": (training(data={"split": {}}), "either time or group"),
    "two splits": (training(data={"split": {"time": "t", "group": "g"}}), "either time or group"),
    "tracked nowhere": (training(tracking={}), "tracking.mlflow"),
    "tracked partition": (
        graphed(partition={"parts": 2}, tracking={"mlflow": {}}),
        "tracking is only",
    ),
    "registered graph": (graphed(gnn={}, tracking={"mlflow": {"registerAs": "a"}}), "scores rows"),
    "model's name as a path": (training(tracking={"mlflow": {"registerAs": "a/b"}}), "registerAs"),
    "empty threshold": (training(threshold={}), "set exactly one of"),
    "two thresholds": (training(threshold={"value": 0.3, "recall": 0.9}), "set exactly one of"),
    "threshold of a function": (
        training(xgboost=_FUNCTION, threshold={"value": 0.3}),
        "threshold is only",
    ),
    "class weights of a function": (
        training(data={"classWeight": "balanced"}, xgboost=_FUNCTION),
        "classWeight has no effect",
    ),
    "segments of a function": (
        training(data={"segments": ["a"]}, xgboost=_FUNCTION),
        "segments has no effect",
    ),
    "too many segments": (training(data={"segments": list("abcdefghijklmnopq")}), "segments"),
    "whole fraction": (training(data={"validationFraction": 1}), "validationFraction"),
    "ignored label": (training(data={"ignore": ["y"]}), "in both label and ignore"),
    "label read as true": (training(data={"label": True}), "data.label"),
    "no files": (training(data={"train": []}), "data.train"),
    "number as a table": (training(data={"train": 5}), "data.train"),
    "unknown scheme": (training(data={"train": ["a.csv", "hdfs://b/k"]}), "data.train"),
    "table as output": (training(output="odps://p/tables/t"), "spec.output"),
    "keys in a location": (training(output="oss://id:key@bucket/out"), "credentials"),
    "a host that is not Azure's": (
        training(output="abfss://c@me.dfs.core.windows.net.example/out"),
        "credentials",
    ),
    "leaving a claim": (training(output="pvc://c/a/../../b"), "claim"),
    "bad quantity": (training(resources={"limits": {"memory": "4GB"}}), "limits.memory"),
}
