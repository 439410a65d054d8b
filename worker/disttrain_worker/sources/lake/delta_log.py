"""A Delta table's log: its versions, their times, and a local copy of what one version needs."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote

import pyarrow.parquet as pq

from disttrain.errors import DataError
from disttrain_worker.read_ahead import read_ahead
from disttrain_worker.sources.query import TableQuery
from disttrain_worker.storage import join, read_bytes, store_for
from disttrain_worker.storage.scratch import scratch_errors

LOG = "_delta_log/"

_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(
    r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})\.parquet|(?:\.[-\w]{36})?\.parquet|\.[-\w]{36}\.json)"
)


class DeltaLog:
    """Listed once, so that commits that land meanwhile change nothing."""

    def __init__(self, root: str) -> None:
        self._root, self._folder = root, join(root, LOG)
        names = sorted(store_for(root).names(self._folder))
        self._commits = {int(m[1]) for m in map(_COMMIT.fullmatch, names) if m}
        self._checkpoints = _whole_checkpoints(names)
        self._versions: list[int] = []  # those that can be rebuilt
        for version in sorted(self._commits | self._checkpoints.keys()):
            if version in self._checkpoints or (self._versions or [-1])[-1] == version - 1:
                self._versions.append(version)

    def version_for(self, query: TableQuery) -> int:
        if not self._commits and not self._checkpoints:
            raise DataError(f"the Delta table {self._root} has no commit in its {LOG}")
        if time := query.time:
            return self._version_at(time)
        if isinstance(query.as_of, str):
            raise DataError(
                f"asOf: {query.as_of!r} is neither a version of the Delta table {self._root} nor a"
                " time such as 2024-01-31T23:00:00Z"
            )
        newest = max(self._commits | self._checkpoints.keys())
        version = newest if query.as_of is None else query.as_of
        if version not in self._versions:
            problem = "has no" if version > newest else "has lost the commits that lead to"
            held = (
                f"; it holds {self._versions[0]} to {self._versions[-1]}" if self._versions else ""
            )
            raise DataError(f"the Delta table {self._root} {problem} version {version}{held}")
        return version

    def copy(self, version: int, table: Path) -> None:
        """The newest checkpoint up to `version`, and the commits from there on."""
        base = max((own for own in self._checkpoints if own <= version), default=0)
        checkpoint = self._checkpoints.get(base, [])
        commits = [_commit(own) for own in range(base, version + 1) if own in self._commits]
        (table / LOG / "_sidecars").mkdir(parents=True)

        def fetch(name: str) -> None:
            with scratch_errors(f"the log of {self._root}"):
                (table / LOG / name).write_bytes(read_bytes(self._folder + name))

        list(read_ahead(fetch, checkpoint + commits, depth=8))
        sidecars = [name for own in checkpoint for name in _sidecars(table / LOG / own)]
        list(read_ahead(fetch, sidecars, depth=8))

    def _version_at(self, time: datetime) -> int:
        def known_time(version: int) -> datetime:
            if found := _time_of(read_bytes(self._folder + _commit(version))):
                return found
            raise DataError(f"version {version} of {self._root} has no time; give asOf a version")

        timed = [version for version in self._versions if version in self._commits]
        if count := bisect_right(timed, time, key=known_time):
            if count == len(timed) and timed[-1] < max(self._commits):
                return self.version_for(TableQuery(timed[-1] + 1))  # tells what is lost
            return timed[count - 1]
        oldest = f"; its oldest is from {known_time(timed[0]).isoformat()}" if timed else ""
        raise DataError(
            f"the Delta table {self._root} has no version as of {time.isoformat()}{oldest}"
        )


def committed_at(table: Path, version: int) -> datetime | None:
    """From a copy of the log."""
    commit = table / LOG / _commit(version)
    return _time_of(commit.read_bytes()) if commit.exists() else None


def _time_of(commit: bytes) -> datetime | None:
    """By the commit's own record, since a file's time changes when the table is copied."""
    for line in commit.splitlines():
        if b'"commitInfo"' in line and (info := json.loads(line).get("commitInfo")):
            milliseconds = info.get("inCommitTimestamp") or info.get("timestamp")
            return datetime.fromtimestamp(milliseconds / 1000, UTC) if milliseconds else None
    return None


def _commit(version: int) -> str:
    return f"{version:020}.json"


def _whole_checkpoints(names: list[str]) -> dict[int, list[str]]:
    """For each version, the files of one checkpoint that has all its parts."""
    parts = defaultdict(list)
    for found in filter(None, map(_CHECKPOINT.fullmatch, names)):
        parts[int(found[1]), int(found[2] or 1), found[2] or found[0]].append(found[0])
    return {version: own for (version, count, _), own in parts.items() if len(own) == count}


def _sidecars(checkpoint: Path) -> list[str]:
    if checkpoint.suffix == ".json":
        actions = list(map(json.loads, checkpoint.read_bytes().splitlines()))
    else:
        table = pq.ParquetFile(checkpoint).read(["sidecar"])
        actions = table.drop_null().to_pylist() if table.num_columns else []
    paths = (action["sidecar"]["path"] for action in actions if action.get("sidecar"))
    return [f"_sidecars/{Path(unquote(path)).name}" for path in paths]
