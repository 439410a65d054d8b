"""`--set path=value`: one field of a manifest, changed from the command line."""

import math
import re
from dataclasses import dataclass
from typing import Any, Self

from disttrain.errors import SpecError
from disttrain.job_file import dialect
from disttrain.schema import FieldPath, dotted

_KEY = r"(?:\\.|[^.\[\]\\])+"
_PATH = re.compile(rf"{_KEY}(\.{_KEY}|\[[0-9]{{1,9}}\])*")
_STEP = re.compile(rf"\[([0-9]+)\]|({_KEY})")


@dataclass(frozen=True)
class Override:
    path: FieldPath
    value: Any  # None removes the field

    @classmethod
    def parse(cls, text: str) -> Self:
        written, equals, value = text.partition("=")
        if not equals or not _PATH.fullmatch(written := written.strip()):
            raise SpecError("--set takes path=value, as in xgboost.rounds=50 or command[1]=b.py")
        path: FieldPath = tuple(
            int(index) if index else re.sub(r"\\(.)", r"\1", key)
            for index, key in _STEP.findall(written)
        )
        if path[0] not in ("metadata", "spec"):
            path = ("spec", *path)
        try:
            return cls(path, _typed(value.strip()))
        except dialect.YamlError as error:
            raise SpecError(f"--set {dotted(path)}: {error}") from None

    def applied_to(self, node: Any, depth: int = 0) -> Any:
        """A changed copy, since an alias may stand for the same mapping elsewhere."""
        if depth == len(self.path):
            return self.value
        step, last = self.path[depth], depth == len(self.path) - 1
        if node is None and self.value is None:
            return None
        if node is None:
            node = [] if isinstance(step, int) else {}
        if isinstance(node, dict) and isinstance(step, str):
            changed = node | {step: self.applied_to(node.get(step), depth + 1)}
            if changed[step] is None:
                del changed[step]
            return changed
        if isinstance(node, list) and str(step).isdecimal():
            if (index := int(step)) > len(node):
                raise self._refusal(depth, f"has {len(node)} items; [{len(node)}] adds one")
            item = self.applied_to(node[index] if index < len(node) else None, depth + 1)
            return [*node[:index], *([] if last and item is None else [item]), *node[index + 1 :]]
        if isinstance(node, list):
            raise self._refusal(depth, "is a list; choose an item, as in [0]")
        raise self._refusal(depth, f"is not a {'list' if isinstance(step, int) else 'mapping'}")

    def concerns(self, path: FieldPath) -> bool:
        """Whether a problem at `path` lies in what this sets, or on the way to it."""
        return all(str(ours) == str(other) for ours, other in zip(self.path, path, strict=False))

    def _refusal(self, depth: int, problem: str) -> SpecError:
        return SpecError(f"--set {dotted(self.path)}: {dotted(self.path[:depth])} {problem}")


def _typed(text: str) -> Any:
    """As in YAML, but a bare word may hold `*`, `#` and `: `, as globs and commands do.

    `y` and `no` stay words, since a shell would take off the quotes that YAML asks for.
    """
    if not text.startswith(("[", "{", '"', "'")):
        value = dialect.plain_value(text)
        if isinstance(value, bool) and text.lower() not in ("true", "false"):
            return text
        if isinstance(value, float) and not math.isfinite(value):
            raise dialect.YamlError(1, f"{text} cannot be sent to a cluster; use a number")
        return value
    return dialect.load(text.encode(errors="surrogateescape"))[0].value
