"""Seeded graphs as tables, and an independent way to see that parts add up to them."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from disttrain.job.graph import Graph
from disttrain_worker.graph import Partition
from tests.support.ranks import manifest, preload, run_job
from tests.support.samples import saved

preload(
    "disttrain_worker.learners.sage_links",
    "disttrain_worker.learners.sage_nodes",
    "disttrain_worker.tasks.predict_graph",
    "disttrain_worker.functions.graph",
    "disttrain_worker.tasks.partition",
    "pymetis",
    "torch._dynamo",
)

CHINOOK_EDGES = [
    ("album", "by", "artist"),
    ("playlist", "has", "track"),
    ("track", "encoded_as", "media_type"),
    ("track", "on", "album"),
]


def shop(folder, users=300, stores=2):
    """Users with string ids buy items with huge ids. Only what they buy tells their taste."""
    random = np.random.default_rng(0)
    items, taste = 60, random.integers(0, 3, users)
    user = pd.DataFrame({"id": [f"ü{n}" for n in random.permutation(users)]})
    user["age"] = np.where(random.random(users) < 0.1, np.nan, random.integers(18, 90, users))
    user["taste"] = np.array(["books", "games", "tools"])[taste]
    user["split"] = random.choice(["train", "train", "val", "test", None], users)
    item = pd.DataFrame({"id": random.permutation(items) * 2**40 - 5})
    item["vector"] = list(np.eye(3)[np.arange(items) % 3] + random.normal(0, 0.1, (items, 3)))
    buyer = random.integers(0, users, 6 * users)
    bought = random.integers(0, items // 3, len(buyer)) * 3 + taste[buyer]
    buys = pd.DataFrame({"src": user.id.to_numpy()[buyer], "dst": item.id.to_numpy()[bought]})
    buys["order"], buys["price"] = np.arange(len(buys)) + 1000, random.random(len(buys))
    follows = pd.DataFrame({end: random.choice(user.id, users) for end in ("src", "dst")})
    sells = pd.DataFrame({"src": random.integers(stores, size=items) + 1, "dst": item.id})
    tables = {"user": user, "item": item, "store": pd.DataFrame({"id": np.arange(stores) + 1})}
    tables |= {"buys": buys, "follows": follows, "sells": sells}
    at = {
        name: {"type": name, "source": saved(frame, folder / f"{name}.parquet")}
        for name, frame in tables.items()
    }
    bought = {"id": "order", "features": ["price"], "undirected": True}
    return {
        "nodes": [
            at["user"] | {"features": ["age"], "label": "taste", "split": "split"},
            at["item"] | {"features": ["vector"]},
            at["store"],
        ],
        "edges": [
            at["buys"] | {"from": "user", "to": "item"} | bought,
            at["follows"] | {"from": "user", "to": "user"},
            at["sells"] | {"from": "store", "to": "item"},
        ],
    }


def market(folder, users=160, items=48):
    """Users with no table buy mostly in one of 8 departments. Some purchases are repeated, and
    another table lists them all the other way round.
    """
    random = np.random.default_rng(1)
    item = pd.DataFrame({"id": random.permutation(items) * 7, "aisle": np.arange(items) % 8})
    buyer = random.integers(users, size=5 * users)
    department = np.where(random.random(len(buyer)) < 0.95, buyer, buyer + 1) % 8
    bought = item.id.to_numpy()[random.integers(items // 8, size=len(buyer)) * 8 + department]
    buys = pd.DataFrame({"src": [f"u{n}" for n in buyer], "dst": bought})
    back = {"type": "sold_to", "from": "item", "to": "user", "src": "dst", "dst": "src"}
    source = {"source": saved(buys, folder / "buys.parquet")}
    roles = {"features": ["aisle"], "categorical": ["aisle"]}
    return {
        "nodes": [
            {"type": "user"},
            {"type": "item", "source": saved(item, folder / "items.parquet")} | roles,
        ],
        "edges": [{"type": "buys", "from": "user", "to": "item"} | source, back | source],
    }


def plain(folder, nodes, edges, suffix=".parquet", node_roles=None, **edge_roles):
    """One node type and one edge type, from dicts of columns."""
    paths = [
        saved(pd.DataFrame(columns), folder / f"{name}{suffix}")
        for name, columns in (("nodes", nodes), ("edges", edges))
    ]
    return {
        "nodes": [{"source": paths[0]} | (node_roles or {})],
        "edges": [{"source": paths[1]} | edge_roles],
    }


def citations(folder):
    """Cora, from its folder."""
    roles = {"features": ["features"], "label": "label", "split": "split"}
    return {
        "nodes": [{"type": "paper", "source": f"{folder}/nodes.parquet"} | roles],
        "edges": [{"type": "cites", "source": f"{folder}/edges.parquet", "id": "eid"}],
    }


def chinook(folder):
    nodes = {
        name: {"type": name, "source": f"{folder}/nodes_{name}.csv"}
        for name in ("album", "artist", "media_type", "playlist", "track")
    }
    nodes["track"] |= {"features": ["milliseconds", "bytes", "unit_price"], "label": "genre"}
    edges = [
        {"from": a, "type": name, "to": b, "source": f"{folder}/edges_{a}__{name}__{b}.csv"}
        for a, name, b in CHINOOK_EDGES
    ]
    return {"nodes": [*nodes.values()], "edges": [table | {"id": "eid"} for table in edges]}


def partitioned(graph, output, replicas=2, seed=0, **task):
    spec = {"replicas": replicas, "graph": graph, "partition": task, "seed": seed}
    run_job(spec | {"output": output})
    return Partition(output)


def assert_reassembles(graph, output):
    """Every node, edge and feature of the tables is in exactly one part, where it belongs."""
    graph, partition = Graph.model_validate(graph), Partition(output)
    parts = [partition.part(number) for number in range(partition.layout.parts)]
    new_ids = [nodes["new_id"] for part in parts for nodes in part.nodes.values()]
    assert np.concatenate(new_ids).tolist() == list(range(sum(map(len, new_ids))))
    homes = {table.type: _check_nodes(table, parts, output) for table in graph.nodes}
    expected = Counter()
    for table in graph.edges or []:
        expected += _table_edges(graph, table)
    side = 1 if partition.layout.assign_edges == "byDst" else 0
    found = Counter(edge for part in parts for edge in _part_edges(part, homes, side))
    assert found == expected
    cut = [
        homes[kind[0]][src][0] != homes[kind[2]][dst][0] for kind, src, dst, *_ in found.elements()
    ]
    sizes = [sum(len(nodes["id"]) for nodes in part.nodes.values()) for part in parts]
    result = manifest(output)
    assert result["edgeCut"] == sum(cut) / max(len(cut), 1)
    assert np.isclose(result["balance"], max(sizes) / np.mean(sizes))


def frame_of(table):
    (path,) = table.source
    return pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path)


def matrix_of(table, frame):
    def values(cell):
        return cell.split(":") if isinstance(cell, str) else np.atleast_1d(cell)

    rows = [np.concatenate([*map(values, row)]) for row in frame[table.features].to_numpy(object)]
    return [row.astype(float).astype(table.dtype).tobytes() for row in rows]


def _check_nodes(table, parts, output):
    frame, found, homes = frame_of(table), {}, {}
    for part in parts:
        nodes = part.nodes[table.type]
        for at, node in enumerate(nodes["id"].to_pylist()):
            assert node not in found
            homes[node] = part.number, nodes["new_id"][at]
            features = table.features and nodes["features"][at].tobytes()
            found[node] = nodes["row"][at], features, table.label and nodes["label"][at].as_py()
    features = matrix_of(table, frame) if table.features else [[]] * len(frame)
    labels = frame[table.label] if table.label else [None] * len(frame)
    rows = zip(range(len(frame)), features, labels, strict=True)
    assert found == dict(zip(frame[table.id], rows, strict=True))
    listed = pq.read_table(f"{output}/assignments/{table.type}").to_pylist()
    assert len(listed) == len(homes)
    assert {row["id"]: (row["part"], row["new_id"]) for row in listed} == homes
    return homes


def _table_edges(graph, table):
    frame, relations, edges = frame_of(table), graph.relations(table), Counter()
    features = matrix_of(table, frame) if table.features else [None] * len(frame)
    ids = frame[table.id] if table.id else [None] * len(frame)
    for row, (src, dst, *rest) in enumerate(
        zip(frame[table.src], frame[table.dst], ids, features, strict=True)
    ):
        edges[relations[0], src, dst, row, *rest] += 1
        if table.undirected and (len(relations) == 2 or src != dst):
            edges[relations[-1], dst, src, row, *rest] += 1
    return edges


def _part_edges(part, homes, side):
    ids = {
        name: [*part.nodes[name]["id"].to_pylist(), *halo["id"].to_pylist()]
        for name, halo in part.halo.items()
    }
    reached = {name: set() for name in ids}
    for relation, edges in part.edges.items():
        for at, pair in enumerate(edges["edge_index"].T.tolist()):
            ends = [
                (name, ids[name][index]) for name, index in zip(relation[::2], pair, strict=True)
            ]
            assert homes[ends[side][0]][ends[side][1]][0] == part.number
            reached[ends[1 - side][0]].add(ends[1 - side][1])
            given = edges["id"][at].as_py() if "id" in edges else None
            features = edges["features"][at].tobytes() if "features" in edges else None
            yield relation, ends[0][1], ends[1][1], edges["row"][at], given, features
    for name, halo in part.halo.items():
        found = list(zip(halo["id"].to_pylist(), halo["part"], halo["new_id"], strict=True))
        outside = [(n, *homes[name][n]) for n in reached[name] if homes[name][n][0] != part.number]
        assert sorted(found) == sorted(outside)


def pairs_of(frame):
    return set(zip(frame.src, frame.dst, strict=True))
