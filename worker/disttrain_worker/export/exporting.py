"""The steps that every format shares: draft the export, check it, and move it into place."""

import logging
import os
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa

from disttrain.errors import SpecError
from disttrain.extras import require
from disttrain_worker.export.check import check_export
from disttrain_worker.export.destination import drafting
from disttrain_worker.export.probe import probe_rows
from disttrain_worker.prediction.model import Model

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

# A format's name is also that of its module in this package, and of the extra with its libraries.
FORMATS = {"onnx": ("onnx", "onnxruntime"), "mlflow": ("mlflow",)}


class Format(Protocol):
    """What a format's module offers."""

    def write(self, model: Model, path: Path) -> None:
        """Create the file or folder at `path`."""

    def score(self, path: Path, rows: pa.Table) -> "pd.DataFrame":
        """What the export answers for probe rows, in the columns of `predict`."""

    def is_export(self, path: Path) -> bool:
        """Whether `write` made this file or folder, so that a new export may replace it."""


def export_model(model: Model, format: str, to: str | os.PathLike[str]) -> Path:
    if format not in FORMATS:
        raise SpecError(f"{format!r} is no export format; use {' or '.join(FORMATS)}")
    if not isinstance(to, str | os.PathLike) or not os.fspath(to) or "://" in os.fspath(to):
        raise SpecError(f"an export goes to a path on this machine, and {to!r} is none")
    if not model.scores_tables:
        raise SpecError(
            f"{model.file.location} is a model of a graph. Its scores depend on each node's"
            " neighbours, so it cannot be exported as a model of rows; use a `predict` job"
        )
    require(format, FORMATS[format], f"the {format} export")
    writer: Format = import_module(f"{__package__}.{format}")
    path = Path(to).expanduser()
    with drafting(path, writer.is_export) as draft:
        writer.write(model, draft)
        probe = probe_rows(model)
        check_export(model, probe, partial(writer.score, draft), format)
    log.info("The %s export answers %s probe rows as `predict` does", format, f"{len(probe):,}")
    return path
