"""Folders in which a log, not the listing, says which files count.

Such a folder also holds files that were replaced, deleted or never committed. Taking them as loose
files would give rows that the table does not have.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from disttrain.errors import DataError
from disttrain_worker.read_ahead import read_ahead
from disttrain_worker.sources.lake.iceberg import HINT, METADATA_FILE
from disttrain_worker.sources.registry import is_named_as_text
from disttrain_worker.storage import File, Survey

# Each format's folder at the table's top and, where that name is common, a file that must be in it.
_TABLE_MARKS = (
    ("a Delta", "_delta_log/", None),
    ("a Hudi", ".hoodie/", None),
    ("an Iceberg", "metadata/", f"{METADATA_FILE.pattern}|{re.escape(HINT)}"),
    ("a Paimon", "snapshot/", r"snapshot-\d+"),
    ("a Paimon", "schema/", r"schema-\d+"),
)
_READABLE = dict.fromkeys(
    ("a Delta", "an Iceberg"), "name the table itself, {}, and choose rows with `where`"
)
_UNREADABLE = "disttrain cannot read such a table, so export it to Parquet in another folder"
_STREAM_LOG = "_spark_metadata/"
_IN_LOG = re.compile(r"_delta_log/|metadata/.*\.metadata\.json")
_IN_PARTITIONS = re.compile(r"([^/=]+=[^/]*/)*(bucket-\d+/)?[^/]+")

Files = Mapping[str, File]  # by their path within a folder
Objection = Callable[[Survey], str | None]


def committed_files(
    location: str, *, required: bool = True, objection: Objection | None = None
) -> list[File]:
    """The files at `location`. Fails if a log rules one out, or if `objection` gives a reason."""
    survey = Survey(location, required=required)
    problems = read_ahead(lambda folder: next(_objections(survey, folder), None), survey.folders)
    if problem := next(filter(None, problems), None) or (objection and objection(survey)):
        raise DataError(problem)
    return survey.files


def _objections(survey: Survey, folder: str) -> Iterator[str]:
    files = survey.files_in(folder)
    written = {path: file for path, file in files.items() if _IN_PARTITIONS.fullmatch(path)}
    # A text file in some other subfolder is no part of a table, whatever lies above it.
    in_log = any(_IN_LOG.match(path) for path in files)
    if written or in_log or not all(map(is_named_as_text, files)):
        yield from _table_formats(survey, folder)
    if written:
        yield from _databricks_commits(survey, folder, written)
        yield from _streaming_commits(survey, folder, written)
        yield from _hadoop_commits(survey, folder, written)


def _table_formats(survey: Survey, folder: str) -> Iterator[str]:
    for kind, mark, pattern in _TABLE_MARKS:
        if survey.has(folder, mark) and (
            not pattern or any(re.fullmatch(pattern, name) for name in survey.names(folder + mark))
        ):
            advice = _READABLE.get(kind, _UNREADABLE).format(folder)
            yield (
                f"{survey.location} takes files of {kind} table ({folder + mark}). Loose files"
                f" would include rows that were replaced or deleted; {advice}"
            )


def _databricks_commits(survey: Survey, folder: str, files: Files) -> Iterator[str]:
    """`_started_ID` opens a write, and `_committed_ID` lists what it added and removed."""
    marks = sorted(survey.names(folder, "_"))
    for mark in marks:
        if mark.startswith("_started_") and mark.replace("started", "committed", 1) not in marks:
            yield _unfinished(folder, f"{mark} has no _committed_ file", mark)
    for mark in (mark for mark in marks if mark.startswith("_committed_")):
        commit = _json_object(survey.get(folder + mark))
        added, removed = (set(map(str, commit.get(key) or ())) for key in ("added", "removed"))
        own = f"-tid-{mark.removeprefix('_committed_')}-"
        for path, file in files.items():
            retried = added and own in path and "/" not in path and path not in added
            if path in removed or retried:
                yield _left_over(file, folder + mark)


def _streaming_commits(survey: Survey, folder: str, files: Files) -> Iterator[str]:
    """Spark's file sink logs each batch's files. `N.compact` repeats all up to batch N."""
    if not survey.has(folder, _STREAM_LOG):
        return
    log = folder + _STREAM_LOG
    batches = [name for name in survey.names(log) if re.fullmatch(r"\d+(\.compact)?", name)]
    committed = set()
    for batch in sorted(batches, key=lambda name: -int(name.removesuffix(".compact"))):
        entries = map(_json_object, survey.get(log + batch).splitlines())
        committed |= {unquote(entry.get("path", "")).rpartition("/")[2] for entry in entries}
        if batch.endswith(".compact"):
            break
    for path, file in files.items():
        if path.rpartition("/")[2] not in committed:
            yield _left_over(file, log)


def _hadoop_commits(survey: Survey, folder: str, files: Files) -> Iterator[str]:
    """Parts leave `_temporary` one by one, so a folder may lack some. A single part is whole."""
    parts = [file for path, file in files.items() if path.rpartition("/")[2].startswith("part-")]
    if (
        any(file.location != survey.location for file in parts)
        and survey.has(folder, "_temporary/")
        and not survey.has(folder, "_SUCCESS")
    ):
        yield _unfinished(folder, "it has _temporary and no _SUCCESS", "_temporary")


def _unfinished(folder: str, sign: str, mark: str) -> str:
    return (
        f"a write to {folder} is uncommitted ({sign}), so rows may be missing or repeated;"
        f" let it finish or write it again, or delete {mark} if the files are complete"
    )


def _left_over(file: File, log: str) -> str:
    return (
        f"{file.location} was replaced or never committed, according to {log};"
        " delete such files, or name only the committed ones"
    )


def _json_object(text: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}
