"""Finds the jobs in a manifest file, applies each `--set`, and judges them as a cluster would."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

from pydantic import ConfigDict, ValidationError

from disttrain.errors import SpecError
from disttrain.job import GROUP, KIND, Job
from disttrain.job.spec import Metadata
from disttrain.job_file import dialect
from disttrain.job_file.overrides import Override
from disttrain.pods.templates import TemplateShape
from disttrain.schema import FieldPath, Model, Schema, dotted, first_problem, inlined

MAX_FILE_MIB = 4
_PASTED = {
    rb" *\t": "indent with spaces, not tabs",
    rb"[^:]*:?\xc2\xa0": "a no-break space stands here in place of a space",
    rb"```": "remove the ``` lines",
}
# The rest of what Kubernetes knows, as in the output of `kubectl get`.
_OTHER_METADATA = re.compile(
    "creationTimestamp|deletion(GracePeriodSeconds|Timestamp)|finalizers|generateName|generation"
    "|managedFields|ownerReferences|resourceVersion|selfLink"
)


class _WrittenMetadata(Metadata):
    """A misspelt `namespace` must not send a job elsewhere."""

    model_config = ConfigDict(extra="forbid")


def load_jobs(file: BinaryIO, settings: Sequence[str] = (), name: str | None = None) -> list[Job]:
    """At least one job: all of the file's, or those of that `name`, with each `--set` applied.

    Other objects in the file, such as claims and Secrets, are passed over.
    """
    overrides = [Override.parse(setting) for setting in settings]
    with documents_of(file) as documents:
        ours = [document for document in documents if not _another_kind(document.value)]
        chosen = [document for document in ours if name in (None, _name_in(document))]
        jobs = [_job(document, overrides) for document in chosen]
    if not ours:
        kinds = {document.value["kind"] for document in documents}
        only = f", only {', '.join(sorted(kinds))}" if kinds else ""
        hint = "; `disttrain convert` makes one" if kinds & {"PyTorchJob", "XGBoostJob"} else ""
        raise SpecError(f"{file.name}: holds no {KIND}{only}{hint}")
    if not jobs:
        raise _choice(file, map(_name_in, ours))
    return jobs


def load_job(file: BinaryIO, settings: Sequence[str], name: str | None) -> Job:
    job, *others = jobs = load_jobs(file, settings, name)
    if others:
        raise _choice(file, (job.metadata.name for job in jobs))
    return job


def parse_job(fields: dict[str, Any]) -> Job:
    """A manifest that comes from no file, judged as one that does."""
    try:
        return _job(dialect.Document(fields, {(): 0}), ())
    except dialect.YamlError as error:
        raise SpecError(str(error)) from None


@contextmanager
def documents_of(file: BinaryIO) -> Iterator[list[dialect.Document]]:
    """The file's documents. A YamlError raised over them becomes a message with its place."""
    content = file.read(MAX_FILE_MIB * 2**20 + 1)
    if len(content) > MAX_FILE_MIB * 2**20:
        raise SpecError(f"{file.name}: larger than {MAX_FILE_MIB} MiB, so hardly a manifest")
    try:
        yield [document for document in dialect.load(content) if document.value is not None]
    except dialect.YamlError as error:
        hint = _paste_hint(content, error.line)
        raise SpecError(f"{file.name}:{error.line}: {error}{hint}") from None


def validated(
    model: type[Model],
    value: Any,
    document: dialect.Document,
    at: FieldPath,
    overrides: Sequence[Override] = (),
) -> Model:
    """`value`, which stands at `at` in the document, as a `model`."""
    try:
        return model.model_validate_json(json.dumps(value), strict=True, by_name=False)
    except ValidationError as error:
        path, problem = first_problem(error, model, at)
    if any(override.concerns(path) for override in overrides):
        raise SpecError(f"with --set, {dotted(path)}: {problem}")
    raise document.error(path, problem)


def _choice(file: BinaryIO, names: Iterable[object]) -> SpecError:
    listed = ", ".join(map(str, names))
    return SpecError(f"{file.name}: choose one of its jobs with --job: {listed}")


def _name_in(document: dialect.Document) -> object:
    metadata = document.value.get("metadata") if isinstance(document.value, dict) else None
    return metadata.get("name") if isinstance(metadata, dict) else None


def _paste_hint(content: bytes, line: int) -> str:
    """What pasting leaves behind is hard to see, and may trip the parser a line later."""
    nearby = content.splitlines()[max(0, line - 2) : line]
    hints = (hint for mark, hint in _PASTED.items() for text in nearby if re.match(mark, text))
    return next((f" ({hint})" for hint in hints), "")


def _another_kind(value: Any) -> bool:
    kind = value.get("kind") if isinstance(value, dict) else None
    return isinstance(kind, str) and kind != KIND and GROUP not in str(value.get("apiVersion"))


def _job(document: dialect.Document, overrides: Sequence[Override]) -> Job:
    if not isinstance(document.value, dict):
        problem = "a manifest is a mapping with apiVersion, kind, metadata and spec"
        raise dialect.YamlError(document.line_of(()), problem)
    fields = document.value
    for override in overrides:
        fields = override.applied_to(fields)
    fields = _without_nulls(fields, inlined(Job))
    fields.pop("status", None)  # as in the output of `kubectl get`
    if isinstance(metadata := fields.get("metadata"), dict):
        written = {k: v for k, v in metadata.items() if not _OTHER_METADATA.fullmatch(k)}
        validated(_WrittenMetadata, written, document, ("metadata",), overrides)
    job = validated(Job, fields, document, (), overrides)
    # A local run reads the templates too, so their shape is checked for every job.
    for name, template in job.spec.templates.items():
        validated(TemplateShape, template, document, ("spec", name), overrides)
    return job


def _without_nulls(value: Any, schema: Schema) -> Any:
    """To an API server, a known field that was left empty is one that was left out."""
    if isinstance(value, list):
        return [_without_nulls(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    known = schema.get("properties", {})
    return {
        name: _without_nulls(item, known.get(name, {}))
        for name, item in value.items()
        if item is not None or name not in known
    }
