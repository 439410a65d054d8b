"""No result is read back as input by accident: neither this job's nor another's."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from disttrain.errors import OutputError
from disttrain.job import JobSpec
from disttrain.locations import FILE_SCHEMES, Location
from disttrain_worker.publish.folder import PRIVATE
from disttrain_worker.publish.manifest import MANIFEST, Manifest
from disttrain_worker.read_ahead import in_parallel
from disttrain_worker.storage import Survey, join, would_find

_MANIFEST_START = b'{\n  "formatVersion"'


def refuse_reading_own_output(spec: JobSpec, names: Iterable[str]) -> None:
    """`names` are the files, or globs of numbered files, that the job writes or replaces."""
    assert spec.output
    planned = [join(spec.output, name.replace("*", "00000")) for name in (*names, MANIFEST)]
    for field, location in _inputs(spec):
        if found := would_find(location, planned):
            raise OutputError(
                f"{field} ({location}) takes in {found[-1]}, which this job writes, so it would"
                f" read its own output; choose another output, or narrow {field}"
            )


def stray_results(survey: Survey) -> str | None:
    """Why to refuse the files, if they mix a job's result with others. A result alone is fine."""
    if len(survey.files) < 2:
        return None
    outputs: dict[str, str] = {}  # of each file that is a result
    manifests = in_parallel(partial(_manifest, survey), survey.folders)
    for folder, manifest in zip(survey.folders, manifests, strict=True):
        if manifest:
            files = survey.files_in(folder)
            names = files.keys() & {MANIFEST, *(file.name for file in manifest.owned)}
            if names and not manifest.in_place:
                return f"{folder} holds parts of two results; let its job finish, or run it again"
            outputs |= {files[name].location: folder for name in names}
    others = [file.location for file in survey.files if file.location not in outputs]
    if not (outputs and others):
        return None
    result = min(outputs)
    return (
        f"{survey.location} takes both {others[0]} and {result}, which is the output of a"
        f" disttrain job; narrow it, or move {outputs[result]} away. To read both on purpose,"
        " list each as a location of its own"
    )


def _manifest(survey: Survey, folder: str) -> Manifest | None:
    """The folder's manifest, if it is ours. Another program's may be huge, so is not fetched."""
    location = folder + MANIFEST
    if survey.has(folder, MANIFEST) and (
        survey.has(folder, f"{PRIVATE}/") or survey.starts_with(location, _MANIFEST_START)
    ):
        with suppress(OutputError):
            return Manifest.decode(survey.get(location), location)
    return None


def _inputs(spec: JobSpec) -> Iterator[tuple[str, str]]:
    """The locations of files that the job reads, each with its field."""
    tables: list[tuple[str, list[str]]] = []
    if spec.data:
        tables += [(f"data.{name}", locations) for name, locations in spec.data.tables.items()]
    if spec.predict and spec.predict.input:
        tables.append(("predict.input", spec.predict.input))
    if graph := spec.graph:
        tables += [("graph.nodes", table.source or []) for table in graph.nodes or []]
        tables += [("graph.edges", table.source) for table in graph.edges or []]
        if graph.chunked:
            folder = graph.chunked.removesuffix("metadata.json")
            tables.append(("graph.chunked", [join(folder, "metadata.json")]))
    if spec.partition and spec.partition.assignments:
        tables.append(("partition.assignments", [join(spec.partition.assignments, "*.txt")]))
    for field, locations in tables:
        for location in locations:
            if Location.parse(location).scheme in ("", *FILE_SCHEMES):
                yield field, location
