"""Finds the function that `train.py:main` or `package.module:main` names, and notices edits."""

import hashlib
import importlib
import importlib.util
import os
import site
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from disttrain.errors import SpecError

_OURS = ("disttrain", "disttrain_worker")


class UserFunction:
    """The function, and digests of its code: edited code must not resume an old checkpoint."""

    def __init__(self, reference: str) -> None:
        place, _, name = reference.rpartition(":")
        self._earlier_modules = set(sys.modules)  # none of these is one of its helpers
        self._loaded_at = time.time()
        module = _from_file(place) if place.endswith(".py") else _from_name(place)
        self._call: Any = getattr(module, name, None)
        if not callable(self._call):
            raise SpecError(f"function: {place} has no function {name!r}")
        file = Path(module.__file__ or "").resolve()
        self.digest = _digest(file)
        self._folder, self._package = file.parent, module.__name__.partition(".")[0]

    def __call__(self, job: object) -> Any:
        """`sys.exit(0)` is the same as returning None."""
        rank_pid = os.getpid()
        try:
            return self._call(job)
        except SystemExit as stop:
            if stop.code not in (None, 0) or os.getpid() != rank_pid:  # a fork is not the rank
                raise
            return None

    def helpers(self) -> dict[str, str]:
        """The user's own modules that have been imported so far, however they were found.

        For each file, from the function's folder, the digest of the code that is running.
        """
        digests = {}
        for file in self._helper_files():
            is_edited = self._loaded_at < file.stat().st_mtime < time.time()
            path = os.path.relpath(file, self._folder)
            digests[path] = "edited since" if is_edited else _digest(file)
        return digests

    def has_helpers(self, recorded: Mapping[str, str]) -> bool:
        """Whether the files are still as `helpers` once recorded them."""
        return all(_digest(self._folder / path) == digest for path, digest in recorded.items())

    def _helper_files(self) -> Iterator[Path]:
        installed = (*site.getsitepackages(), site.getusersitepackages())
        libraries = (sysconfig.get_path("stdlib"), *installed)
        for name in sys.modules.keys() - self._earlier_modules:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            package = name.partition(".")[0]
            if not isinstance(file, str) or package in _OURS:
                continue
            # The function's own package is the user's, even if it is installed.
            is_own = package == self._package or not file.startswith(libraries)
            if is_own and Path(file).is_file():
                yield Path(file).resolve()


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes() if file.is_file() else b"").hexdigest()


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
