"""Finds the jobs in a manifest file, and judges each as an API server would."""

import json
import re
from typing import Any, BinaryIO, TypeVar

from pydantic import BaseModel, ValidationError

from disttrain.crd.schema import Schema, inlined
from disttrain.errors import SpecError
from disttrain.job import GROUP, KIND, Job
from disttrain.job_file import dialect
from disttrain.job_file.problems import dotted, first_problem
from disttrain.pods.shape import TemplateShape

MAX_FILE_MIB = 4
_PASTED = {
    rb" *\t": "indent with spaces, not tabs",
    rb"[^:]*:?\xc2\xa0": "a no-break space stands here in place of a space",
    rb"```": "remove the ``` lines",
}

Model = TypeVar("Model", bound=BaseModel)


def load_jobs(file: BinaryIO) -> list[Job]:
    """At least one job. Other objects in the file, such as claims and Secrets, are passed over."""
    content = file.read(MAX_FILE_MIB * 2**20 + 1)
    if len(content) > MAX_FILE_MIB * 2**20:
        raise SpecError(f"{file.name}: larger than {MAX_FILE_MIB} MiB, so hardly a manifest")
    try:
        documents = [document for document in dialect.load(content) if document.value is not None]
        jobs = [_job(document) for document in documents if not _another_kind(document.value)]
    except dialect.YamlError as error:
        hint = _paste_hint(content, error.line)
        raise SpecError(f"{file.name}:{error.line}: {error}{hint}") from None
    if not jobs:
        others = ", ".join(sorted({document.value["kind"] for document in documents}))
        raise SpecError(f"{file.name}: holds no {KIND}" + (f", only {others}" if others else ""))
    return jobs


def _paste_hint(content: bytes, line: int) -> str:
    """What pasting leaves behind is hard to see, and may trip the parser a line later."""
    nearby = content.splitlines()[max(0, line - 2) : line]
    hints = (hint for mark, hint in _PASTED.items() for text in nearby if re.match(mark, text))
    return next((f" ({hint})" for hint in hints), "")


def _another_kind(value: Any) -> bool:
    kind = value.get("kind") if isinstance(value, dict) else None
    return isinstance(kind, str) and kind != KIND and GROUP not in str(value.get("apiVersion"))


def _job(document: dialect.Document) -> Job:
    if not isinstance(document.value, dict):
        problem = "a manifest is a mapping with apiVersion, kind, metadata and spec"
        raise dialect.YamlError(document.line_of(()), problem)
    fields = _without_nulls(document.value, inlined(Job))
    fields.pop("status", None)  # as in the output of `kubectl get`
    job = _validated(Job, fields, document, ())
    # A local run reads the templates too, so their shape is no matter for the cluster alone.
    for name in ("template", "masterTemplate"):
        if name in fields["spec"]:
            _validated(TemplateShape, fields["spec"][name], document, ("spec", name))
    return job


def _validated(
    model: type[Model], value: Any, document: dialect.Document, at: dialect.FieldPath
) -> Model:
    try:
        return model.model_validate_json(json.dumps(value), strict=True, by_name=False)
    except ValidationError as error:
        path, problem = first_problem(error, inlined(model), at)
        raise dialect.YamlError(document.line_of(path), f"{dotted(path)}: {problem}") from None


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
