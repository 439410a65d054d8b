"""Writes a model's folder, and reads it back as MLflow does."""

import json
import shutil
import sys
import zipfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import pandas as pd
import pyarrow as pa

from disttrain_worker.export.mlflow import disttrain_pyfunc
from disttrain_worker.export.mlflow.signature import column_types, input_example, signature_of
from disttrain_worker.prediction.loading import is_safetensors
from disttrain_worker.prediction.model import Model

_LOADER = Path(disttrain_pyfunc.__file__)
_CARRIED = ("disttrain", "disttrain_worker")
_FOR_ALL = ("mlflow-skinny", "numpy", "pandas", "pydantic", "scipy", "sqlglot")
_FOR_NETWORKS = ("psutil", "safetensors", "torch")


def write(model: Model, path: Path) -> None:
    is_network = is_safetensors(model.file.content)
    options = {
        "file": (name := "model.safetensors" if is_network else "model.ubj"),
        "category_codes": model.file.category_codes,
        "ignore_model_fields": list(model.file.ignore_model_fields),
    }
    with TemporaryDirectory() as scratch:
        (data := Path(scratch, "model")).mkdir()
        (data / name).write_bytes(model.file.content)
        (data / disttrain_pyfunc.OPTIONS).write_text(json.dumps(options))
        _pack_code(code := Path(scratch, disttrain_pyfunc.CODE))
        mlflow.pyfunc.save_model(
            str(path),
            loader_module=_LOADER.stem,
            data_path=str(data),
            code_paths=[str(_LOADER), str(code)],
            signature=signature_of(model),
            input_example=input_example(model),
            pip_requirements=requirements(is_network=is_network),
            metadata={"columnTypes": column_types(model)},
            uv_project_path=scratch,  # or it takes the lock file of the working directory's project
        )


def score(path: Path, rows: pa.Table) -> pd.DataFrame:
    search_path = list(sys.path)
    try:
        loaded = mlflow.pyfunc.load_model(str(path))
    finally:
        sys.path[:] = search_path
        sys.modules.pop(_LOADER.stem, None)
        shutil.rmtree(path / "code" / "__pycache__", ignore_errors=True)
    frame = rows.to_pandas(types_mapper=pd.ArrowDtype)
    return loaded.predict(frame, {"allow_unseen": rows.column_names})


def is_export(path: Path) -> bool:
    return (path / "code" / _LOADER.name).is_file()


def requirements(*, is_network: bool) -> list[str]:
    """The releases that the export was checked with, without a build's tag such as `+cpu`."""
    names = (*_FOR_ALL, *(_FOR_NETWORKS if is_network else ("joblib",)))
    lines = [f"{name}=={version(name).partition('+')[0]}" for name in names]
    # Or an older one: a serving image may add the full `mlflow`, which lags behind Arrow.
    lines.append(f"pyarrow>=21,<={version('pyarrow')}")
    if not is_network:
        release = import_module("xgboost").__version__
        lines.append(f'xgboost-cpu=={release}; sys_platform != "darwin"')
        lines.append(f'xgboost=={release}; sys_platform == "darwin"')
    return lines


def _pack_code(path: Path) -> None:
    """In one file, since MLflow makes a request for each that it uploads or downloads."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for package in _CARRIED:
            folder = Path(import_module(package).__path__[0])
            for file in sorted(folder.rglob("*.py")):
                archive.write(file, file.relative_to(folder.parent))
