"""Puts an export at its path whole, and replaces nothing there but an earlier export."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from disttrain.errors import OutputError


@contextmanager
def drafting(path: Path, is_export: Callable[[Path], bool]) -> Iterator[Path]:
    """Where to write the file or folder, which moves to `path` if the block raises nothing."""
    try:
        target = Path(os.path.realpath(path))  # a link keeps pointing at the export
        _check_free(path, is_export)
        target.parent.mkdir(parents=True, exist_ok=True)
        # Beside the target, as only a rename within one file system is atomic.
        with TemporaryDirectory(prefix=".disttrain-export-", dir=target.parent) as scratch:
            yield (draft := Path(scratch, "draft"))
            _check_free(path, is_export)
            _check_same_kind(draft, path)
            _sync(draft)
            _move(draft, target, aside=Path(scratch, "earlier"))
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from None


def _check_free(path: Path, is_export: Callable[[Path], bool]) -> None:
    if not path.exists():
        return
    is_empty = not any(path.iterdir()) if path.is_dir() else not path.stat().st_size
    if not ((path.is_dir() or path.is_file()) and (is_empty or is_export(path))):
        raise OutputError(
            f"{path} exists, and is no earlier export in this format; remove it, or name a new path"
        )


def _check_same_kind(draft: Path, path: Path) -> None:
    if path.exists() and path.is_dir() != draft.is_dir():
        found, wanted = ("folder", "file") if path.is_dir() else ("file", "folder")
        raise OutputError(f"{path} is a {found}, and this export is a {wanted}; name a new path")
    if path.is_dir() and (added := sorted(_names(path) - _names(draft))):
        raise OutputError(
            f"{path} holds {added[0]}, which replacing the earlier export would delete; move that"
            " away, or name a new path"
        )


def _names(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir()}


def _sync(draft: Path) -> None:
    for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
        with file.open("rb") as stream:
            os.fsync(stream.fileno())


def _move(draft: Path, target: Path, aside: Path) -> None:
    if not (target.is_dir() and _names(target)):
        draft.replace(target)
        return
    target.rename(aside)  # a rename cannot replace a folder that holds something
    try:
        draft.rename(target)
    except BaseException:
        aside.rename(target)
        raise
