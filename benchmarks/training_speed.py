"""disttrain beside its peers: `python -m benchmarks.training_speed [--repeats N] [WORK ...]`.

Every figure is a ratio of medians from runs that alternate. All of it happens in a network
namespace with loopback alone, because Ray and Dask call outside addresses as they start.
"""

import argparse
import compileall
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import xgboost
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks import generated, rank_traffic
from benchmarks.delayed_links import ISOLATED, delayed_links, isolate
from benchmarks.measuring import interleaved, measure, verdict
from tests.support.oss_server import BUCKET, OssServer

PEERS = Path(__file__).parent / "peers"
PEER_PYTHON = generated.HOME / "peers/bin/python"
ROWS = 2_000_000


class Bench:
    def __init__(self, folder, repeats):
        self.folder, self.repeats = folder, repeats
        self.missed = False

    def ours(self, train, rounds=50, env=None, **data):
        params = {"max_depth": 6} | ({"eval_metric": "auc"} if data else {})
        task = {"params": params, "rounds": rounds}
        return self.job("model", env, data={"train": train, "label": "label", **data}, xgboost=task)

    def job(self, output, env=None, *, memory=True, **spec):
        spec = {"replicas": 2, "resources": {"limits": {"cpu": 1}}, "output": output} | spec
        header = {"apiVersion": "disttrain.dev/v1alpha1", "kind": "DistTrainingJob"}
        text = json.dumps(header | {"metadata": {"name": "bench"}, "spec": spec}, default=str)

        def run():
            (self.folder / "job.yaml").write_text(text)
            command = [sys.executable, "-m", "disttrain", "run", "job.yaml"]
            return measure(command, memory=memory, cwd=self.folder, env=os.environ | (env or {}))

        return run

    def peer(self, script, *arguments, memory=True, **settings):
        env = os.environ | {"OMP_NUM_THREADS": "1", "RAY_USAGE_STATS_ENABLED": "0"}
        env |= settings
        command = [PEER_PYTHON, PEERS / f"{script}.py", *arguments]

        def run():
            # XGBoost's ring can lock up, rarely; see "Stalled" in docs/troubleshooting.md.
            with contextlib.suppress(RuntimeError):
                return measure(command, memory=memory, cwd=self.folder, env=env)
            return measure(command, memory=memory, cwd=self.folder, env=env)

        return run

    def compare(self, title, runs, targets):
        """`targets` holds the most time and memory for the first run, as shares of another's."""
        costs = interleaved(runs, self.repeats)
        first, ours = next(iter(costs.items()))
        print(f"\n{title}")
        for name, cost in costs.items():
            line = f"  {name:<12}{cost!s:>24}"
            if name != first:
                most_time, most_memory = targets.get(name, (None, None))
                line += "   " + self.verdict("time", ours.seconds / cost.seconds, most_time)
                if cost.mebibytes:
                    ratio = ours.mebibytes / cost.mebibytes
                    line += ", " + self.verdict("memory", ratio, most_memory)
            print(line, flush=True)
        return costs

    def verdict(self, what, ratio, target):
        self.missed |= target is not None and ratio > target
        return verdict(what, ratio, target)

    def test_scores(self, model):
        """The labels of new rows, and the model's scores for them."""
        table = pq.read_table(generated.dense(400_000, 8, 28, 1))
        values = table.drop_columns("label").to_pandas().to_numpy()
        booster = xgboost.Booster(model_file=self.folder / model)
        return table["label"], booster.inplace_predict(values, validate_features=False)

    def test_auc(self, *models):
        areas = []
        for model in models:
            areas.append(roc_auc_score(*self.test_scores(model)))
            print(f"  test AUC of {model}: {areas[-1]:.4f}")
        print("  " + self.verdict("1 - AUC, of bare's:", (1 - areas[0]) / (1 - areas[1]), 1.02))


def on_delayed_links(bench, metric, target):
    train, held = generated.dense(64_000), generated.dense(16_000, 8, 28, 1)
    data = {"train": train, "validation": held, "label": "label"}
    params = {"max_depth": 6, "eval_metric": metric}
    settings = {"RANKS": "8", "PARAMS": json.dumps(params), "memory": False}

    def runs(rounds):
        task = {"params": params, "rounds": rounds}
        return {
            "disttrain": bench.job("model", memory=False, replicas=8, data=data, xgboost=task),
            "bare": bench.peer("bare", train, "bare.ubj", held, ROUNDS=str(rounds), **settings),
        }

    with delayed_links(0.0005):
        title = f"8 ranks, 0.5 ms a hop, {metric} each round"
        whole = bench.compare(title, runs(200), {"bare": (target, None)})
        first = interleaved(runs(1), bench.repeats)
    for name, cost in first.items():
        further = 1000 * (whole[name].seconds - cost.seconds) / 199
        print(f"  {name}: {cost} for one round, and {further:.0f} ms for each further one")


def delayed_auc(bench):
    on_delayed_links(bench, "auc", 1.1)


def delayed_logloss(bench):
    on_delayed_links(bench, "logloss", 1.0)


def main_table(bench):
    train = generated.dense(ROWS)
    runs = {"disttrain": bench.ours(train), "bare": bench.peer("bare", train, "bare.ubj")}
    bench.compare("2M x 28", runs, {"bare": (0.7, None)})
    bench.test_auc("model/model.ubj", "bare.ubj")


def other_peers(bench):
    train = generated.dense(ROWS)
    runs = {"disttrain": bench.ours(train)}
    runs["bare, whole"] = bench.peer("bare", train, "whole.ubj", READ="whole")
    runs["Dask"] = bench.peer("with_dask", train, "dask.ubj")
    runs["Ray"] = bench.peer("with_ray", train, bench.folder / "ray.ubj")
    targets = {"bare, whole": (0.85, 0.7), "Dask": (None, 0.5), "Ray": (0.4, None)}
    bench.compare("2M x 28, beside other peers", runs, targets)
    bench.test_auc("model/model.ubj", "whole.ubj", "dask.ubj", "ray.ubj")


def small(bench):
    train = generated.dense(8000)
    runs = {"disttrain": bench.ours(train), "bare": bench.peer("bare", train, "bare.ubj")}
    bench.compare("8k rows", runs, {"bare": (1.0, None)})


def validation(bench):
    train, held = generated.dense(ROWS), generated.dense(400_000, 8, 28, 1)
    runs = {"disttrain": bench.ours(train, validation=held)}
    runs["bare"] = bench.peer("bare", train, "bare.ubj", held)
    bench.compare("AUC of 400k validation rows each round", runs, {"bare": (1.0, None)})


def sources(bench):
    train = generated.dense(ROWS)
    with OssServer(bench.folder / "oss") as oss:
        (oss.root / BUCKET / "train").mkdir()
        for file in train.iterdir():
            (oss.root / BUCKET / "train" / file.name).write_bytes(file.read_bytes())
            with (oss.root / BUCKET / "train" / file.name).open("rb") as stored:
                oss.api.objects.describe(stored)  # the service knows its checksums beforehand
        oss.inject(latency=0.03)
        for title, run, target in [
            ("One CSV file", bench.ours(generated.as_csv(ROWS)), 1.5),
            ("OSS, 30 ms a request", bench.ours("oss://bucket/train", env=oss.env), 1.15),
            ("2,000 small files", bench.ours(generated.dense(ROWS, 2000)), None),
        ]:
            runs = {"these": run, "8 Parquet": bench.ours(train)}
            bench.compare(title, runs, {"8 Parquet": (target, None)})


def lakes(bench):
    tables = {"Delta": generated.as_delta, "Iceberg": generated.as_iceberg}
    for name, table in tables.items():
        runs = {
            name: bench.ours(table(ROWS, False)),
            "8 Parquet": bench.ours(generated.dense(ROWS)),
        }
        bench.compare(f"2M x 28 in {name}", runs, {"8 Parquet": (1.15, None)})
        with OssServer(bench.folder / name) as oss:
            shutil.copytree(table(ROWS, True), stored := oss.root / BUCKET / "table")
            data = {"train": "oss://bucket/table", "label": "label", "where": "day = 3"}
            bench.job("day", oss.env, data=data, xgboost={"rounds": 1})()
            share = oss.stats()["bytesServed"] / sum(
                f.stat().st_size for f in stored.rglob("*.parquet")
            )
        print("  " + bench.verdict("for one partition of ten, bytes fetched:", share, 0.15))


def wide(bench):
    train = generated.dense(20_000, 2, 2000)
    runs = {"disttrain": bench.ours(train, rounds=10)}
    runs["bare"] = bench.peer("bare", train, "bare.ubj", ROUNDS="10")
    bench.compare("20k rows of 2,000 columns", runs, {"bare": (0.7, None)})


def large(bench):
    train = generated.dense(10 * ROWS)
    runs = {"disttrain": bench.ours(train), "bare": bench.peer("bare", train, "bare.ubj")}
    runs["2M rows"] = bench.ours(generated.dense(ROWS))
    bench.compare("20M x 28", runs, {"bare": (None, 0.6), "2M rows": (11, 11)})


def categories(bench):
    print("\nBytes through rank 0 before training, with a column of 50,000 categories")
    few, many = map(rank_traffic.bytes_before_training, (16, 64))
    what = f"{many / 2**20:.0f} MiB on 64 ranks over {few / 2**20:.0f} MiB on 16:"
    print("  " + bench.verdict(what, many / few, 5), flush=True)


def predict(bench):
    train = generated.dense(ROWS)
    bench.ours(train)()
    (bench.folder / "bare").mkdir()

    def ours(table):
        return bench.job("scores", predict={"model": "model", "input": table})

    unlabelled = generated.unlabelled(ROWS)
    runs = {"disttrain": ours(unlabelled)}
    runs["bare"] = bench.peer("bare_predict", unlabelled, "model/model.ubj", "bare")
    runs["with label"] = ours(train)
    runs["8M rows"] = ours([unlabelled / "*.parquet", generated.unlabelled(3 * ROWS)])
    costs = bench.compare("Predicting 2M rows", runs, {"bare": (1.1, None)})
    growth = costs["8M rows"].mebibytes / costs["disttrain"].mebibytes
    print("  " + bench.verdict("memory at 8M rows, of that at 2M:", growth, 1.2))


def shapes(bench):
    """Four times the size should cost no more than four times as much."""
    for title, larger, smaller in [
        ("2,000 columns against 500", *(generated.dense(20_000, 2, n) for n in (2000, 500))),
        (
            "200k sparse rows of 40k features against a quarter of both",
            *(generated.sparse(5 * n, n) for n in (40_000, 10_000)),
        ),
        (
            "800k rows of 50,000 categories against a quarter of both",
            *(generated.many_categories(16 * n, n) for n in (50_000, 12_500)),
        ),
    ]:
        runs = {"larger": bench.ours(larger, rounds=10), "smaller": bench.ours(smaller, rounds=10)}
        bench.compare(title, runs, {"smaller": (4, 4)})


def default_job(bench):
    data = {"train": generated.dense(ROWS), "label": "label"}
    runs = {"xgboost: {}": bench.job("default", data=data, xgboost={})}
    runs["50 rounds"] = bench.ours(data["train"])
    bench.compare("The default job on 2M x 28", runs, {"50 rounds": (8, None)})
    default, fixed = (
        log_loss(*bench.test_scores(f"{output}/model.ubj")) for output in ("default", "model")
    )
    print("  " + bench.verdict(f"test loss {default:.4f} over {fixed:.4f}:", default / fixed, 1))


HEADLINE = (delayed_auc, delayed_logloss, main_table, wide, large, categories)
OTHERS = (other_peers, small, validation, sources, lakes, predict, shapes, default_job)
WORK = {work.__name__: work for work in (*HEADLINE, *OTHERS)}


def install():
    """The peers, while there is a network."""
    if not (installed := generated.HOME / "peers/installed").exists():
        subprocess.run([sys.executable, "-m", "venv", installed.parent], check=True)
        pip = [PEER_PYTHON, "-m", "pip", "install", "-q", "-r", PEERS / "requirements.txt"]
        subprocess.run(pip, check=True)
        installed.touch()
    for package in ("disttrain", "worker"):  # as pip would have, had it installed a wheel
        compileall.compile_dir(PEERS.parents[1] / package, quiet=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"of {', '.join(WORK)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if ISOLATED not in os.environ:
        install()
    isolate(__spec__.name)
    missed = False
    for name in options.work or WORK:
        with tempfile.TemporaryDirectory() as folder:
            WORK[name](bench := Bench(Path(folder), options.repeats))
        missed |= bench.missed
    sys.exit("A target was missed." if missed else 0)


if __name__ == "__main__":
    main()
