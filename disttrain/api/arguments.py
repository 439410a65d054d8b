"""A call's arguments as a job. The fields come from the schema, so a new one needs no code here."""

import os
from collections.abc import Mapping, Sized
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_camel, to_snake

from disttrain.api.terms import PythonTerms
from disttrain.errors import SpecError
from disttrain.job import API_VERSION, KIND, Job
from disttrain.job.spec import TASKS
from disttrain.job.xgboost_params import XGBOOST_PARAMS
from disttrain.job_file import load_job, load_jobs, parse_job
from disttrain.locations import TABLE_SCHEMES
from disttrain.schema import FieldPath, Schema, dotted, field_paths, inlined

JobSource = str | os.PathLike[str] | Mapping[str, Any] | Job


class Draft:
    """A manifest in which frames may stand for locations."""

    def __init__(self) -> None:
        self.terms = PythonTerms()
        self.manifest: dict[str, Any] = {}  # plain JSON, with a stand-in location for each frame
        self.frames: dict[FieldPath, Any] = {}

    def field(self, *path: str | int) -> Any:
        """The value at that path, or None."""
        value: Any = self.manifest
        try:
            for step in path:
                value = value[step]
        except (LookupError, TypeError):
            return None
        return value

    def set(self, path: FieldPath, value: Any) -> None:
        self.field(*path[:-1])[path[-1]] = value

    def update(self, fields: Mapping[str, Any] | Job) -> None:
        """Lay a part of a manifest over this one."""
        self.manifest = _merged(self.manifest, _plain(fields, inlined(Job), (), self))

    def job(self) -> Job:
        with self.terms.in_errors():
            return parse_job(self.manifest)


def draft_of(source: JobSource | None, name: str | None, fields: Mapping[str, Any]) -> Draft:
    """The manifest with `fields` laid over it. With no manifest, the task is XGBoost by default."""
    draft = Draft()
    with draft.terms.in_errors():
        manifest = _manifest(source, name)
        if fields:  # errors then use snake case, unless the caller spelt a field otherwise
            names = (str(path[-1]) for path in field_paths(inlined(Job), ()))
            draft.terms.fields = {name: to_snake(name) for name in names}
        draft.update(manifest)
        for key, value in fields.items():
            for step in (key, *reversed(_section_of(key))):
                value = {step: value}
            draft.update(value)
    draft.update({"metadata": {"name": name}} if name else {})
    # A later field may have replaced a frame.
    draft.frames = {at: f for at, f in draft.frames.items() if draft.field(*at) == stand_in(at)}
    if source is None and all(draft.field("spec", task) is None for task in TASKS):
        draft.set(("spec", "xgboost"), {})
    return draft


def is_frame(value: object) -> bool:
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__}
    tables = {("pyarrow", "Table"), ("pyarrow", "RecordBatch")}
    return bool(kinds & {("pandas", "DataFrame"), ("polars", "DataFrame"), *tables})


def is_records(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def _is_columns(value: object) -> bool:
    columns = value.values() if isinstance(value, Mapping) else ()
    return any(isinstance(each, Sized) and not isinstance(each, str | Mapping) for each in columns)


def stand_in(path: FieldPath) -> str:
    """What a frame is called in messages, such as `the train frame`."""
    return f"the {dotted(path).removeprefix('spec.').removeprefix('data.')} frame"


def _manifest(source: JobSource | None, name: str | None) -> Mapping[str, Any] | Job:
    if source is None:
        return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "fit"}, "spec": {}}
    if isinstance(source, Job | Mapping):
        return source
    if not isinstance(source, str | os.PathLike):
        raise SpecError(f"a job is a manifest's path, a dict or a Job, not {_kind(source)}")
    try:
        with Path(source).expanduser().open("rb") as file:
            several = len(load_jobs(file)) > 1
            file.seek(0)
            return load_job(file, (), name if several else None)
    except OSError as error:
        raise SpecError(f"cannot read {source}: {error.strerror}") from None


def _section_of(keyword: str) -> tuple[str, ...]:
    """Where a keyword argument belongs: in `spec`, or in `spec.data`."""
    spec = inlined(Job)["properties"]["spec"]["properties"]
    paths: dict[str, tuple[str, ...]] = dict.fromkeys(spec["data"]["properties"], ("spec", "data"))
    paths |= dict.fromkeys(spec, ("spec",))
    if path := paths.get(field := _camel(keyword)):
        return path
    known = [to_snake(name) for name in paths]
    if sections := [name for name in spec if field in spec[name].get("properties", {})]:
        hint = f"it belongs in a section, as in {to_snake(sections[0])}={{{keyword!r}: ...}}"
    elif keyword in XGBOOST_PARAMS:
        hint = f"it belongs under params, as in xgboost={{'params': {{{keyword!r}: ...}}}}"
    elif close := get_close_matches(to_snake(keyword), known, n=1, cutoff=0.7):
        hint = f"did you mean {close[0]}?"
    else:
        hint = f"the fields are {', '.join(known)}; XGBoost's own go in xgboost={{'params': ...}}"
    raise SpecError(f"{keyword}: unknown field; {hint}")


def _camel(key: str) -> str:
    return to_camel(key.rstrip("_")) if "_" in key else key  # `from_`, since `from` is Python's


def _plain(value: Any, schema: Schema, at: FieldPath, draft: Draft) -> Any:
    """As JSON, with the schema's fields in camel case. Other keys, as in `params`, stay as is."""
    is_table = schema.get("schemes") == list(TABLE_SCHEMES)
    if is_frame(value) or (is_table and (is_records(value) or _is_columns(value))):
        if not is_table:
            raise SpecError(f"{dotted(at)}: a frame can stand only for a whole table")
        draft.frames[at] = value
        return stand_in(at)
    _refuse_misplaced_rows(value, schema, at, is_table=is_table)
    value = _as_builtin(value, at, is_table=is_table)
    if isinstance(value, Mapping):
        forms = (schema, *schema.get("anyOf", ()))
        known = {
            name: field for form in forms for name, field in form.get("properties", {}).items()
        }
        names = [_key(key, known, draft.terms) for key in value]
        if len(set(names)) < len(names):
            raise SpecError(f"{dotted(at)}: {max(names, key=names.count)} is set twice")
        other = other if isinstance(other := schema.get("additionalProperties"), dict) else {}
        pairs = zip(names, value.values(), strict=True)
        return {key: _plain(item, known.get(key, other), (*at, key), draft) for key, item in pairs}
    if isinstance(value, list | tuple):
        inner = schema.get("items", {})
        return [_plain(item, inner, (*at, index), draft) for index, item in enumerate(value)]
    if not isinstance(value, str | int | float | None):
        wanted = "a frame or a location" if is_table else "text, a number, a list or a dict"
        raise SpecError(f"{dotted(at)}: must be {wanted}, not {_kind(value)}")
    return value


def _as_builtin(value: Any, at: FieldPath, *, is_table: bool) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_unset=True)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, date) and at[-1:] == ("asOf",):
        return value.isoformat()
    if hasattr(value, "tolist") and not is_table:  # NumPy's numbers, or frame.columns
        return value.tolist()
    return value


def _refuse_misplaced_rows(value: Any, schema: Schema, at: FieldPath, *, is_table: bool) -> None:
    """Copied into the spec, such rows would only be reported as a spec that is too large."""
    if is_table and isinstance(value, list | tuple) and value and _is_array(value[0]):
        raise SpecError(
            f"{dotted(at)}: must be a frame, records or locations, not a list of"
            f" {_kind(value[0])}s; make each row a dict, so that its columns have names"
        )
    types = {form.get("type") for form in (schema, *schema.get("anyOf", ()))}
    if _is_array(value) and "string" in types and "array" not in types:  # such as label=frame.y
        raise SpecError(f"{dotted(at)}: must be a name or other text, not {_kind(value)}")


def _is_array(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1


def _key(key: object, known: Mapping[str, Schema], terms: PythonTerms) -> str:
    typed = str(key).lower() if isinstance(key, bool) else str(key)  # as JSON has it
    name = _camel(typed) if known else typed
    if known and not name.islower():
        terms.fields[name] = typed
    return name


def _kind(value: object) -> str:
    return type(value).__name__


def _merged(base: Any, top: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(top, dict)):
        return top
    return base | {key: _merged(base.get(key), value) for key, value in top.items()}
