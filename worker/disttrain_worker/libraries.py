"""A rank loads the libraries that its task needs, and is spared those that they would drag in."""

import importlib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from disttrain.errors import SpecError
from disttrain.extras import install_command

_DISABLED_VARIABLE, _ENABLED_VARIABLE = "NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES"
# By the names of NumPy 2.4 and of earlier versions. Each only warns of those that it does not know.
_AVX512 = "X86_V4 AVX512_SKX AVX512_ICL AVX512_SPR"


def require_torch(what: str) -> None:
    require_full_image(what, "torch", "torch", "safetensors", library="PyTorch")


def require_full_image(what: str, extra: str, *modules: str, library: str = "") -> None:
    """For a library that the slim image leaves out."""
    if not all(map(find_spec, modules)):
        library = library or ", ".join(modules)
        raise SpecError(
            f"{what} needs {library}; use the full worker image, not the slim one, or outside a pod"
            f" run\n  {install_command(distribution('disttrain'), extra)}"
        )


def loading_problem(error: BaseException) -> str | None:
    """The message for the user, if XGBoost could not load its own library. No retry mends that."""
    lines = str(error).strip().splitlines()
    if not (lines and re.fullmatch(r"XGBoost Library \(.+\) could not be loaded\.", lines[0])):
        return None
    return f"{lines[0]} On macOS it needs OpenMP: run `brew install libomp`"


def import_numpy_for_sorting() -> None:
    """Bins and AUC come from sorting, which on AMD's Zen 4 is five times as fast without AVX-512.

    A NumPy that was compiled for this very machine could not start without it.
    """
    cpus = Path("/proc/cpuinfo")
    is_chosen = _DISABLED_VARIABLE in os.environ or _ENABLED_VARIABLE in os.environ
    if is_chosen or not (cpus.exists() and is_zen_4(cpus.read_text())):
        return
    if "manylinux" in (distribution("numpy").read_text("WHEEL") or ""):
        os.environ[_DISABLED_VARIABLE] = _AVX512
        with warnings.catch_warnings(action="ignore", category=ImportWarning):
            importlib.import_module("numpy")


def is_zen_4(cpu_info: str) -> bool:
    """Zen 3 is of the same family, but has no AVX-512."""
    signs = (r"^vendor_id\s*: AuthenticAMD$", r"^cpu family\s*: 25$", r"\bavx512f\b")
    return all(re.search(sign, cpu_info, re.MULTILINE) for sign in signs)


def import_xgboost_alone() -> None:
    """XGBoost would load scikit-learn and pandas for classes that we never use: 1.5 s a rank."""
    with _hidden("sklearn"):
        importlib.import_module("xgboost")


def keep_pandas_out() -> None:
    """Arrow would load pandas just to see whether its arguments are frames. It tries only once."""
    with _hidden("pandas"):
        importlib.import_module("pyarrow").array([])


@contextmanager
def _hidden(package: str) -> Iterator[None]:
    class Absence:
        def find_spec(self, name: str, *_: object, **__: object) -> None:
            if name == package:
                raise ModuleNotFoundError(name=name)

    sys.meta_path.insert(0, absence := Absence())
    try:
        yield
    finally:
        sys.meta_path.remove(absence)
