"""Finds the function that `train.py:main` or `package.module:main` names."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from disttrain.errors import SpecError


@dataclass(frozen=True)
class UserFunction:
    call: Callable[[Any], Any]
    digest: str  # of its file, so that edited code does not resume the old code's checkpoint


def load_function(reference: str) -> UserFunction:
    place, _, name = reference.rpartition(":")
    module = _from_file(place) if place.endswith(".py") else _from_name(place)
    call = getattr(module, name, None)
    if not callable(call):
        raise SpecError(f"function: {place} has no function {name!r}")
    source = Path(module.__file__).read_bytes() if module.__file__ else b""
    return UserFunction(call, hashlib.sha256(source).hexdigest())


def _from_file(place: str) -> ModuleType:
    path = Path(place).expanduser()
    if not path.is_file():
        raise SpecError(f"function: there is no file {place}")
    sys.path.insert(0, str(path.resolve().parent))  # its neighbours import, as for a script
    name = f"user_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _from_name(place: str) -> ModuleType:
    try:
        return importlib.import_module(place)
    except ModuleNotFoundError as error:
        if not f"{place}.".startswith(f"{error.name}."):
            raise
        raise SpecError(f"function: there is no module {place}") from None
