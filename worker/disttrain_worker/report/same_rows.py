"""Whether two outputs were measured on the same rows, as far as their manifests prove it."""

import math
from typing import Any

from disttrain.locations import FRAME_PREFIX
from disttrain_worker.report.published import Input, Published

_HELD_OUT = ("test", "validation", "input")
_OF_GNN = ("task", "nodeType", "edgeType", "validationFraction", "testFraction")


def objection(one: Published, table: str, other: Published, other_table: str) -> str | None:
    """Why the figures of these two tables cannot be set against each other, or None."""
    if unfit := _unfit(one, table) or _unfit(other, other_table):
        return unfit
    if one.label and other.label and one.label != other.label:
        return "their labels differ"
    if _source(one, table) != _source(other, other_table):
        return "their rows come from other files, or from files that have changed"
    if (table in one.inputs) != (other_table in other.inputs):
        return "only one was measured on a whole table"
    choices = _choice(one, table), _choice(other, other_table)
    if differing := [what for what, value in choices[0].items() if choices[1][what] != value]:
        return f"they differ in {' and '.join(differing)}"
    if one.row_count(table) != other.row_count(other_table):
        return "their numbers of rows differ"
    if one.classes != other.classes:
        return "their classes differ, or which is the positive one"
    if not _labels_agree(one, table, other, other_table):
        return "their manifests do not show the same labels"
    return None


def _unfit(output: Published, table: str) -> str | None:
    if table not in _HELD_OUT:
        return {
            "train": f"{output.location} held no rows out",
            "reported": f"the function of {output.location} measured itself",
        }.get(table, f"{output.location} has no metrics")
    if output.spec is None and table not in output.inputs:
        return f"{output.location} does not record how its rows were drawn"
    return None


def file_name(location: str) -> str:
    """Without its folder, which two jobs may reach by different paths."""
    if FRAME_PREFIX in location:  # named by its job, and then by its content
        return location.rpartition("-")[2]
    return location.rpartition("/")[2]


def contents(table: Input) -> list[tuple[str, object]]:
    """Each file or download, with what changes when its content does."""
    found: list[tuple[str, object]] = [(f.location, (f.size, f.version)) for f in table.files]
    found += [(part.location, (part.rows, part.version)) for part in table.downloads]
    found += [("schema and deletes", table.digest)] if table.snapshots else []
    return found or [(location, table.digest) for location in table.locations]


def _source(output: Published, table: str) -> object:
    def identity(read: Input) -> object:
        return [(file_name(location), version) for location, version in contents(read)]

    if read := output.inputs.get(table, output.inputs.get("train")):
        return identity(read)
    return {name: identity(read) for name, read in output.inputs.items()}, output.other_inputs


def _choice(output: Published, table: str) -> dict[str, Any]:
    """The settings that pick the rows out of their source, and weigh them."""
    section = "predict" if output.task == "predict" else "data"
    is_weighted = table in output.unweighted_metrics
    found = {
        "where": output.setting(section, "where"),
        "weight": is_weighted and (output.setting("data", "weight") or True),
        "group": output.setting("data", "group"),
    }
    if table in output.inputs:
        return found
    # Given these, the number of rows decides which they are, whatever fraction led to it.
    return found | {
        "the table that was measured": table,
        "split": output.split,
        # The latest rows are the same for any seed.
        "seed": None if output.setting("data", "split", "time") else output.setting("seed"),
        "testFraction": output.setting("data", "testFraction") and output.rows.get("test"),
        "how ranks shared the files": [read.plan for read in output.inputs.values() if read.plan],
        "graph": [output.setting("graph"), *(output.setting("gnn", name) for name in _OF_GNN)],
    }


def _labels_agree(one: Published, table: str, other: Published, other_table: str) -> bool:
    """A `predict` job does not name its label, nor did release 0.1.0; but its figures tell."""
    signs = _label_signs(one, table), _label_signs(other, other_table)
    if not all(signs):
        return bool(one.label and other.label)
    return all(math.isclose(a, b, rel_tol=1e-4) for a, b in zip(*signs, strict=True))


def _label_signs(output: Published, table: str) -> list[float]:
    """The rows of each class, or else the label's variance."""
    if classes := output.class_metrics.get(table):
        return [each.rows for each in classes]
    if output.confusion and output.confusion.table == table:
        return [*output.confusion.rows]
    metrics = output.metrics[table]
    if "rmse" in metrics and metrics.get("r2", 1) < 0.9999:  # beyond, rounding would decide
        return [metrics["rmse"] ** 2 / (1 - metrics["r2"])]
    return []
