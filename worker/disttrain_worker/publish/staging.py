"""Files that wait to be published. Named by their content, they never change once written."""

import hashlib
from pathlib import Path

from disttrain.record import Record
from disttrain_worker.publish.folder import PRIVATE, key_of

STAGED = "staged-"


class StagedFile(Record):
    name: str
    size: int
    sha256: str

    @classmethod
    def describe(cls, name: str, content: bytes | Path) -> "StagedFile":
        if not isinstance(content, Path):
            return cls(name=name, size=len(content), sha256=hashlib.sha256(content).hexdigest())
        with content.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
            return cls(name=name, size=stream.tell(), sha256=digest)

    @property
    def staged_path(self) -> str:
        return f"{PRIVATE}/{STAGED}{key_of(self.name, self.sha256)}"
