"""A `function`'s file and the neighbours that it imports, as a ConfigMap that ranks mount."""

import ast
import base64
import hashlib
import json
import secrets
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from disttrain.errors import SpecError
from disttrain.job import GROUP, Job
from disttrain.pods import Gang
from disttrain.pods.gang import TRAINER
from disttrain.pods.templates import trainer_of, user_template

CODE_ANNOTATION = f"{GROUP}/code"
CODE_FOLDER = "/mnt/code"
MAX_BYTES, MAX_FILES = 2**20, 500  # the first is all that a ConfigMap holds
_VOLUME = "disttrain-code"


@dataclass(frozen=True)
class Code:
    files: dict[str, bytes]  # by path, from the function's folder
    function: str  # as a pod finds it

    def __str__(self) -> str:
        return textwrap.shorten(", ".join(self.files), 200, placeholder=" ...")

    def map_name(self, job: Job, earlier: str = "") -> str:
        """The `earlier` name if that holds this very code, or else one that was never used.

        The garbage collector may still be deleting the same code of a job of the same name.
        """
        digest = hashlib.sha256(json.dumps(self._encoded(), sort_keys=True).encode()).hexdigest()
        stem = f"{job.metadata.name}-code-{digest[:16]}-"
        return earlier if earlier.startswith(stem) else stem + secrets.token_hex(3)

    def config_map(self, job: Job, name: str) -> dict[str, Any]:
        metadata = Gang(job, attempt=1).metadata(name, {})
        for owner in metadata.get("ownerReferences", []):
            del owner["blockOwnerDeletion"]  # which would take a right that users need not have
        data = {str(key): content for key, content in enumerate(self._encoded().values())}
        fields = {"metadata": metadata, "immutable": True, "binaryData": data}
        return {"apiVersion": "v1", "kind": "ConfigMap", **fields}

    def mount(self, body: dict[str, Any], task: str, name: str) -> None:
        """Change a job's manifest. A kubelet starts no pod before its ConfigMap exists."""
        body["metadata"].setdefault("annotations", {})[CODE_ANNOTATION] = name
        body["spec"][task]["function"] = self.function
        # `overlay` would drop the template's nulls, which are meant to act on our own pod.
        pod = body["spec"].setdefault("template", {}).setdefault("spec", {})
        items = [{"key": str(key), "path": path} for key, path in enumerate(self._encoded())]
        volume = {"name": _VOLUME, "configMap": {"name": name, "items": items}}
        pod.setdefault("volumes", []).append(volume)
        containers = pod.setdefault("containers", [])
        if not (trainer := trainer_of(body["spec"]["template"])):
            containers.append(trainer := {"name": TRAINER})
        mount = {"name": _VOLUME, "mountPath": CODE_FOLDER, "readOnly": True}
        trainer.setdefault("volumeMounts", []).append(mount)

    def _encoded(self) -> dict[str, str]:
        return {path: base64.b64encode(self.files[path]).decode() for path in sorted(self.files)}


def local_code(job: Job) -> Code | None:
    """None when the job has no function, or one that its image or a volume must hold."""
    place, _, name = (job.spec.function or "").rpartition(":")
    if not place.endswith(".py"):
        return None
    path = Path(place).expanduser()
    if path.is_file():
        path = path.resolve()
        return Code(_gathered(path), f"{CODE_FOLDER}/{path.name}:{name}")
    trainer = trainer_of(user_template(job.spec, rank=0))
    if job.spec.image or trainer.keys() & {"image", "volumeMounts"} or place.startswith("/"):
        return None
    raise SpecError(f"function: there is no file {place} in {Path.cwd()}")


def _gathered(start: Path) -> dict[str, bytes]:
    folder, files, waiting, size = start.parent, dict[str, bytes](), [start], 0
    while waiting:
        file = waiting.pop()
        if (path := file.relative_to(folder).as_posix()) in files:
            continue
        size += file.stat().st_size
        if size > MAX_BYTES or len(files) == MAX_FILES:
            raise SpecError(
                f"function: {start.name} and what it imports from {folder} are more than "
                f"{MAX_BYTES >> 20} MiB or {MAX_FILES} files; build the code into the job's image"
            )
        try:
            files[path] = file.read_bytes()
        except OSError as error:
            raise SpecError(f"function: cannot read {file}: {error.strerror}") from None
        for module in _imports(files[path], file):
            waiting += _files_of(folder, module)
    return files


def _imports(source: bytes, file: Path) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError) as error:
        raise SpecError(f"function: {file} is not valid Python: {error}") from None
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    # A relative import stays within its package, which goes whole.
    names += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module and not n.level]
    return {name.partition(".")[0] for name in names}


def _files_of(folder: Path, module: str) -> Iterator[Path]:
    candidates = [folder / f"{module}.py", *(folder / module).rglob("*.py")]
    return filter(Path.is_file, candidates)
