"""Partition jobs on real ranks, and the parts that they publish."""

import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from disttrain.environment import HOST_VARIABLE, OUTCOME_VARIABLE, RankEnvironment
from disttrain.errors import DataError, OutputError
from disttrain.job import JobSpec
from disttrain_worker.graph import Partition, load_part
from disttrain_worker.graph.parts import files
from disttrain_worker.storage import store_for
from disttrain_worker.storage.scratch import ScratchError, scratch_errors
from tests.support.graphs import assert_reassembles, chinook, partitioned, plain, shop
from tests.support.odps_server import OdpsServer
from tests.support.oss_server import OssServer
from tests.support.places import use_variables
from tests.support.ranks import free_port, manifest, refusal, run_job
from tests.support.samples import saved


def random_graph(folder, seed):
    """Up to three node types, some tiny, with loops, repeated edges and empty edge tables."""
    random, ids, graph = np.random.default_rng(seed), {}, {"nodes": [], "edges": []}

    def table(name, columns):
        rows, suffix = len(next(iter(columns.values()))), random.choice([".csv", ".parquet"])
        vectors = random.integers(-99, 99, (rows, 2)) / 8
        columns["x"] = [f"{a}:{b}" for a, b in vectors] if suffix == ".csv" else list(vectors)
        roles = {
            "features": ["x"] * random.integers(2),
            "dtype": random.choice(["float16", "float64"]),
        }
        return {
            "type": name,
            "source": saved(pd.DataFrame(columns), folder / f"{name}{suffix}"),
        } | roles

    for name in "abc"[: random.integers(1, 4)]:
        numbers = random.permutation(random.choice([1, 3, 200]))
        ids[name] = [np.sort(numbers) + 1, numbers * -(10**15), numbers.astype(str) + "é"][
            random.integers(3)
        ]
        graph["nodes"].append(table(name, {"id": ids[name]}))
    for name in "pqr"[: random.integers(1, 4)]:
        start, end, rows = *random.choice([*ids], 2), random.choice([0, 2, 500], p=[0.2, 0.2, 0.6])
        columns = {"src": random.choice(ids[start], rows), "dst": random.choice(ids[end], rows)}
        roles = {"from": start, "to": end, "undirected": bool(random.integers(2)), "id": "key"}
        graph["edges"].append(table(name, columns | {"key": np.arange(rows) * 3}) | roles)
    return graph


@settings(max_examples=12)
@example(seed=1, ranks=2, parts=5, method="mincut", owner="byDst")
@example(seed=2, ranks=3, parts=2, method="mincut", owner="bySrc")
@given(
    seed=st.integers(0, 10**6),
    ranks=st.integers(1, 4),
    parts=st.integers(1, 9),
    method=st.sampled_from(["random", "mincut"]),
    owner=st.sampled_from(["byDst", "bySrc"]),
)
def test_the_parts_hold_everything_exactly_once(seed, ranks, parts, method, owner):
    with tempfile.TemporaryDirectory() as folder:
        graph, output = random_graph(Path(folder), seed), f"{folder}/out"
        partitioned(graph, output, ranks, parts=parts, method=method, assignEdges=owner)
        assert_reassembles(graph, output)


@pytest.fixture(scope="module")
def shop_parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    graph = shop(folder)
    partitioned(graph, folder / "out", 2, parts=3)
    return graph, folder / "out"


def test_the_files_are_the_same_for_any_number_of_ranks(shop_parts, tmp_path):
    graph, output = shop_parts
    assert_reassembles(graph, output)
    partitioned(graph, tmp_path, 4, parts=3)
    assert manifest(tmp_path)["files"] == manifest(output)["files"]


def test_a_part_that_lacks_a_type_has_typed_empty_arrays(public_data, tmp_path):
    graph = chinook(public_data / "chinook")
    partition = partitioned(graph, tmp_path, 3, parts=8)
    assert_reassembles(graph, tmp_path)
    counts = np.diff(partition.layout.starts["media_type"]).tolist()
    part, relation = partition.part(counts.index(0)), ("track", "encoded_as", "media_type")
    assert part.nodes["media_type"]["id"] == pa.array([], pa.int64())
    assert len([*(tmp_path / "assignments/media_type").iterdir()]) == 1 + np.count_nonzero(
        counts[1:]
    )
    data = load_part(tmp_path, part.number)
    assert data[relation].edge_index.shape == (2, 0)
    assert data[relation].edge_index.dtype == data["media_type"].n_id.dtype == torch.int64


def test_one_call_gives_hetero_data_with_the_halos_true_features(shop_parts):
    graph, output = shop_parts
    items = pd.read_parquet(graph["nodes"][1]["source"]).set_index("id")
    users = pd.read_parquet(graph["nodes"][0]["source"]).set_index("id")
    buys = pd.read_parquet(graph["edges"][0]["source"]).set_index("order")
    data = load_part(output, 1)
    assert data.validate()
    item, user, edges = data["item"], data["user"], data["user", "buys", "item"]
    assert not user.owned.all()
    np.testing.assert_allclose(item.x, np.stack(items.vector[item.orig_id.numpy()]), rtol=1e-6)
    np.testing.assert_array_equal(user.x[:, 0], users.age[user.orig_id])
    true = users.loc[user.orig_id]
    codes = true.taste.map(["books", "games", "tools"].index)
    assert user.y.tolist() == np.where(user.owned, codes, -1).tolist()
    assert user.val_mask.tolist() == ((true.split == "val") & user.owned.numpy()).tolist()
    bought = buys.loc[edges.edge_orig_id.numpy()]
    assert [user.orig_id[at] for at in edges.edge_index[0]] == bought.src.tolist()
    np.testing.assert_allclose(edges.edge_attr[:, 0], bought.price, rtol=1e-6)
    inner = load_part(output, 1, halo=False)
    assert inner.validate()
    assert inner["user", "buys", "item"].num_edges == user.owned[edges.edge_index[0]].sum()


def test_subprocesses_map_a_part_instead_of_copying_it(shop_parts):
    part = Partition(shop_parts[1]).part(0)
    assert len(pickle.dumps(part)) < 2000 < part.path.stat().st_size / 10
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()

    def look(sent):
        features = pickle.loads(sent).nodes["item"]["features"]
        regions = psutil.Process().memory_maps(grouped=False)
        spans = [
            [int(at, 16) for at in r.addr.split("-")] for r in regions if r.path == str(part.path)
        ]
        queue.put((any(a <= features.ctypes.data < b for a, b in spans), features.tolist()))
        features[:] = 0

    child = context.Process(target=look, args=[pickle.dumps(part)])
    child.start()
    child.join()
    assert child.exitcode == 0
    assert queue.get() == (
        True,
        Partition(shop_parts[1]).part(0).nodes["item"]["features"].tolist(),
    )


def test_damaged_missing_and_newer_parts_are_refused(shop_parts, tmp_path, monkeypatch):
    output = shutil.copytree(shop_parts[1], tmp_path / "out")
    (output / "parts/part-00001.arrow").write_bytes(b"junk")
    (output / "parts/part-00002.arrow").unlink()
    for number, words in ((1, "SHA-256"), (2, "is missing"), (3, "parts 0 to 2, not 3")):
        with pytest.raises(DataError, match=words):
            Partition(output).part(number)
    with pytest.raises(DataError, match="not the output of a finished partition job"):
        Partition(tmp_path)
    assert json.loads((output / "graph.json").read_text())["formatVersion"] == 1
    partition = Partition(output)
    monkeypatch.setattr(files, "FORMAT_VERSION", 0)
    with pytest.raises(OutputError, match="format version 1, newer than"):
        partition.part(0)


def test_from_maxcompute_to_object_storage(tmp_path, monkeypatch):
    nodes = pa.table({"id": ["a", "b", "c", "d"], "x": ["1:2", "3:4", "5:6", "7:8"]})
    with OdpsServer() as odps, OssServer(tmp_path / "oss") as oss:
        edges = odps.put("edges", pa.table({"src": ["a", "c"], "dst": ["b", "d"]}))
        graph = {"nodes": [{"source": odps.put("nodes", nodes), "features": ["x"]}]}
        spec = {"replicas": 3, "partition": {"parts": 2}, "output": "oss://bucket/parts"}
        run_job(spec | {"graph": graph | {"edges": [{"source": edges}]}}, env=odps.env | oss.env)
        use_variables(monkeypatch, oss.env)
        parts = [load_part("oss://bucket/parts", number) for number in range(2)]
    assert sorted((data.orig_id, data.x.tolist(), data.edge_index.tolist()) for data in parts) == [
        (["a", "b"], [[1, 2], [3, 4]], [[0], [1]]),
        (["c", "d"], [[5, 6], [7, 8]], [[0], [1]]),
    ]


def test_a_halo_is_read_from_object_storage_one_part_at_a_time(shop_parts, tmp_path, monkeypatch):
    on_disk, map_part = [], files.map_part

    def watched(path, *rest, **options):
        on_disk.append(len([*path.parent.iterdir()]))
        return map_part(path, *rest, **options)

    expected = load_part(shop_parts[1], 0)
    with OssServer(tmp_path) as oss:
        use_variables(monkeypatch, oss.env)
        for path in filter(Path.is_file, shop_parts[1].rglob("*")):
            location = f"oss://bucket/{path.relative_to(shop_parts[1])}"
            store_for(location).write(location, path)
        monkeypatch.setattr(files, "map_part", watched)
        assert torch.equal(load_part("oss://bucket", 0)["item"].x, expected["item"].x)
    assert on_disk == [1, 2, 2]


def test_a_full_scratch_disk_is_explained():
    with pytest.raises(ScratchError, match="No space left"), scratch_errors():
        Path("/dev/full").write_text("part")


def test_a_bad_table_fails_the_job_for_good(tmp_path):
    graph = plain(tmp_path, {"id": [4, 2]}, {"src": [4, 2, 4], "dst": [2, 4, 3]})
    spec = {"replicas": 3, "graph": graph, "partition": {"parts": 2}, "output": tmp_path / "out"}
    assert refusal(spec) == (
        "column 'dst' holds 3, which is not the id of any 'node' node"
        f" ({tmp_path}/edges.parquet, row 3)"
    )


@pytest.mark.parametrize(
    ("absent", "task", "words"),
    [
        ("torch", {"export": ["dgl"]}, None),
        ("pymetis", {"method": "random"}, None),
        ("torch", {"export": ["pyg"]}, "the pyg export needs PyTorch; use the full worker image"),
        ("pymetis", {}, "method: mincut needs pymetis"),
    ],
)
def test_a_partition_needs_only_the_libraries_that_it_uses(tmp_path, absent, task, words):
    graph = plain(tmp_path, {"id": range(4)}, {"src": [0, 2], "dst": [1, 3]})
    spec = {"replicas": 1, "graph": graph, "partition": {"parts": 2} | task}
    spec = JobSpec.model_validate(spec | {"output": str(tmp_path / "out")})
    variables = RankEnvironment(spec, "test", "id", 1, 0, "127.0.0.1", free_port()).to_variables()
    variables |= {HOST_VARIABLE: "127.0.0.1", OUTCOME_VARIABLE: str(tmp_path / "outcome.json")}
    # A fresh process, since the other tests' ranks start with every library loaded.
    code = f"import sys; sys.modules[{absent!r}] = None; import disttrain_worker.__main__ as m"
    rank = subprocess.run(
        [sys.executable, "-c", f"{code}; m.main()"],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert words in rank.stdout if words else rank.returncode == 0, rank.stdout
