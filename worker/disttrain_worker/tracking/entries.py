"""What a job's spec and manifest become in a run, within MLflow's limits and without secrets."""

import hashlib
import json
import math
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from disttrain.environment import RankEnvironment
from disttrain.job import JobSpec
from disttrain.job.length import length_field
from disttrain.locations import Location
from disttrain_worker.sources import Listing

JOB_ID_TAG = "disttrain.jobId"
ATTEMPT_TAG = "disttrain.attempt"
FAILURE_TAG = "disttrain.failure"
HIDDEN = "***"

_MAX_KEY = 250
_MAX_VALUE = 6000
_MAX_LOCATIONS = 20  # of an input, whose description holds 64 KiB
_DENSE_REPORTS = 1000
_CURVE_UNITS = ("round", "epoch", "step")
_SECRET_KEY = re.compile(
    r"passw(or)?d|passphrase|secret|credential|authorization"
    r"|(token|(api|access|account|private).?key|connection.?string)$",
    re.IGNORECASE,
)
# On the web a token may stand alone before the @. In Azure's locations, that is a container.
_LOGIN_IN_ADDRESS = re.compile(
    r"(?<=://)[^/\s:@]*:[^/\s]*@|(?:(?<=http://)|(?<=https://))[^/\s?]*@"
)
# As in a presigned address.
_KEY_IN_QUERY = re.compile(
    r"([?&][\w-]*(?:sig|signature|token|key|password|secret|credential)=)[^&\s]+", re.IGNORECASE
)


class Point(NamedTuple):
    key: str
    step: int
    value: float


class Input(NamedTuple):
    name: str
    digest: str
    source_type: str
    source: str


def key_for(name: str) -> str:
    """A name that MLflow takes. `ndcg@5` is `ndcg_at_5`; other changes add a digest of the name."""
    key = name.replace("@", "_at_")
    is_path = posixpath.normpath(key) == key and not key.startswith((".", "/"))
    if is_path and len(key) <= _MAX_KEY and re.fullmatch(r"[\w./ -]+", key):
        return key
    folder, _, rest = key.partition("/") if key.startswith("curves/") else ("", "", key)
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    plain = posixpath.join(folder, re.sub(r"[^\w-]", "_", rest))
    return f"{plain[: _MAX_KEY - len(digest) - 1]}-{digest}"


def without_secrets(value: Any, key: str = "") -> Any:
    """A JSON value without the keys in its addresses, or what is under keys like `password`."""
    if isinstance(value, Mapping):
        is_secret = _SECRET_KEY.search(key)
        return {name: without_secrets(v, key if is_secret else name) for name, v in value.items()}
    if isinstance(value, list):
        return [without_secrets(item, key) for item in value]
    if _SECRET_KEY.search(key):
        return HIDDEN
    if isinstance(value, str):
        return _KEY_IN_QUERY.sub(rf"\1{HIDDEN}", _LOGIN_IN_ADDRESS.sub("", value))
    return value


def tags_of(env: RankEnvironment) -> dict[str, str]:
    """Unlike parameters, these may change from one attempt to the next."""
    return {
        JOB_ID_TAG: env.job_id,
        ATTEMPT_TAG: str(env.attempt),
        "disttrain.replicas": str(env.world_size),
        "disttrain.task": env.spec.task,
        "disttrain.output": clipped(env.spec.output or ""),
    }


def spec_of(spec: JobSpec) -> Any:
    """A rank's spec has no pod templates or credentials to begin with."""
    return without_secrets(spec.model_dump(mode="json", exclude_defaults=True))


def first_params(spec: JobSpec) -> dict[str, str]:
    """A parameter is for ever, so the length, which a suspended job may raise, waits to the end."""
    length = length_field(spec)
    return {k: v for k, v in final_params(spec, {}).items() if not (length and k == length.path)}


def final_params(spec: JobSpec, manifest: Mapping[str, Any]) -> dict[str, str]:
    """The spec's fields by their paths, and what the model was trained with by bare names."""
    fields = spec_of(spec)
    for name in ("replicas", "runPolicy", "tracking"):
        fields.pop(name, None)
    used = {name: manifest[name] for name in ("rounds", "epochs", "blend") if name in manifest}
    return dict(_flat(without_secrets(manifest.get("params", {})) | used | fields))


def round_points(step: int, table: str, metrics: Mapping[str, float | None]) -> list[Point]:
    return _points({f"curves/{table}_{name}": value for name, value in metrics.items()}, step)


def is_due(report: int) -> bool:
    """Of a figure's reports: the first thousand, every second for a thousand more, and so on."""
    doublings = ((report - 1) // _DENSE_REPORTS + 1).bit_length() - 1
    return report % (1 << doublings) == 0


def curve_points(history: Mapping[str, Any]) -> Iterator[Point]:
    """Of a manifest's `history`."""
    steps: Sequence[int] = next((history[unit] for unit in _CURVE_UNITS if unit in history), [])
    for table in history.keys() - set(_CURVE_UNITS):
        for name, values in history[table].items():
            for step, value in zip(steps, values, strict=True):
                yield from round_points(step, table, {name: value})


def trial_points(number: int, metric: str, value: float | None) -> list[Point]:
    return _points({f"trials/{metric}": value}, number)


def final_points(manifest: Mapping[str, Any]) -> Iterator[Point]:
    """The finished model's figures, and the trials that led to it."""
    figures = {"threshold": manifest.get("threshold")}
    figures |= {f"rows/{table}": count for table, count in manifest.get("rows", {}).items()}
    for table, metrics in manifest.get("metrics", {}).items():
        figures |= {f"{table}_{name}": value for name, value in metrics.items()}
    if search := manifest.get("search"):
        figures[f"search_{search['metric']}"] = search["value"]
        for trial in manifest["trials"]:
            yield from trial_points(trial["number"], search["metric"], trial.get("value"))
    yield from _points(figures, 0)


def inputs_of(manifest: Mapping[str, Any]) -> Iterator[Input]:
    """Each table, with a digest that changes whenever its files do."""
    for name, described in manifest.get("inputs", {}).items():
        listing = Listing.model_validate(described)
        locations = listing.locations[:_MAX_LOCATIONS]
        source: dict[str, Any] = {"uri": locations[0], "locations": locations}
        if listing.snapshots:
            source["versions"] = [each.version for each in listing.snapshots[:_MAX_LOCATIONS]]
        kind = Location.parse(locations[0]).scheme or "local"
        yield Input(name[:_MAX_KEY], listing.fingerprint()[:32], kind, json.dumps(source))


def clipped(text: str) -> str:
    return text if len(text) <= _MAX_VALUE else text[: _MAX_VALUE - 3] + "..."


def _points(values: Mapping[str, float | None], step: int) -> list[Point]:
    return [
        Point(key_for(name), int(step), float(value))
        for name, value in values.items()
        if value is not None and math.isfinite(value)
    ]


def _flat(fields: Mapping[str, Any], path: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from _flat(value, [*path, name])
        elif value is not None:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield key_for(".".join([*path, name])), clipped(text)
