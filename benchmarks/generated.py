"""Seeded tables for the benchmarks, written once and then reused."""

import functools
import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from deltalake import write_deltalake
from pyiceberg.catalog.memory import InMemoryCatalog

HOME = Path(os.environ.get("DISTTRAIN_BENCH_HOME", Path(tempfile.gettempdir()) / "disttrain-bench"))


def cached(write):
    """`write(folder, *arguments)` becomes a function of the arguments that returns the folder."""

    @functools.wraps(write)
    def folder_of(*arguments):
        folder = HOME / "data" / "-".join(map(str, [write.__name__, *arguments]))
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(dir=folder.parent))
            write(draft, *arguments)
            draft.chmod(0o755)
            draft.rename(folder)
        return folder

    return folder_of


def rows_of(random, rows, width):
    values = random.standard_normal((width, rows), np.float32)
    a, b, c, d, e = values[:5]
    # Alone, a * b is found by luck, and the test AUC would then swing by 0.01 with the bins.
    signal = a * b + (a + b) / 2 + np.sin(2 * c) + np.abs(d) * e + values[5:20].sum(axis=0) / 4
    label = (signal + random.standard_normal(rows) > 0).astype(np.int32)
    return pa.table({f"f{index}": column for index, column in enumerate(values)} | {"label": label})


@cached
def dense(folder, rows, files=8, width=28, seed=0):
    random = np.random.default_rng(seed)
    for index in range(files):
        pq.write_table(rows_of(random, rows // files, width), folder / f"{index:05d}.parquet")


def by_day(rows):
    """Each file of `dense`, with its rows spread over ten days."""
    for file in sorted(dense(rows).iterdir()):
        table = pq.read_table(file)
        yield table.append_column("day", [np.arange(len(table)) % 10])


@cached
def as_delta(folder, rows, partitioned):
    for table in by_day(rows):
        options = {"partition_by": ["day"]} if partitioned else {}
        write_deltalake(
            folder, table if partitioned else table.drop_columns("day"), mode="append", **options
        )


@cached
def as_iceberg(folder, rows, partitioned):
    tables = [table if partitioned else table.drop_columns("day") for table in by_day(rows)]
    with InMemoryCatalog("bench", warehouse=f"file://{folder}") as catalog:
        catalog.create_namespace("db")
        table = catalog.create_table("db.t", tables[0].schema, f"file://{folder}")
        if partitioned:
            table.update_spec().add_identity("day").commit()
        for own in tables:
            table.append(own)
    (folder / "metadata/version-hint.text").write_text(Path(table.metadata_location).name)


@cached
def as_csv(folder, rows):
    pyarrow.csv.write_csv(pq.read_table(dense(rows)), folder / "all.csv")


@cached
def many_categories(folder, rows, categories):
    random = np.random.default_rng(0)
    names = pa.array([f"shop-{number}" for number in range(categories)])
    table = rows_of(random, rows, 28)
    shops = names.take(random.integers(0, categories, rows))
    pq.write_table(table.append_column("shop", shops), folder / "all.parquet", rows // 8)


@cached
def categories_in_turn(folder, rows, categories):
    """Any stretch of so many rows holds every category."""
    random = np.random.default_rng(0)
    names = pa.array([f"shop-{number}" for number in range(categories)])
    columns = {"shop": names.take(np.arange(rows) % categories), "f0": random.random(rows, "f4")}
    table = pa.table(columns | {"label": random.integers(0, 2, rows)})
    pq.write_table(table, folder / "all.parquet", categories)


@cached
def sparse(folder, rows, width):
    from scipy.sparse import csr_matrix
    from sklearn.datasets import dump_svmlight_file

    random, per_row = np.random.default_rng(0), 20
    places = (
        np.repeat(np.arange(rows), per_row),
        (random.random(rows * per_row) ** 4 * width).astype(int),
    )
    matrix = csr_matrix((random.random(rows * per_row).round(3), places), (rows, width))
    label = matrix @ random.standard_normal(width) > 0
    dump_svmlight_file(matrix, label.astype(int), str(folder / "all.libsvm"))


@cached
def unlabelled(folder, rows):
    for file in dense(rows).iterdir():
        pq.write_table(pq.read_table(file).drop_columns("label"), folder / file.name)
