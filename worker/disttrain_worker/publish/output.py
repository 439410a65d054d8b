"""The output of one attempt of a job, as its rank 0 sees it."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from disttrain.errors import JobError, OutputError, SupersededError
from disttrain.locations import FRAME_PREFIX
from disttrain_worker.publish.checkpoints import CHECKPOINT, CheckpointFiles
from disttrain_worker.publish.envelope import Envelope
from disttrain_worker.publish.fence import Fence
from disttrain_worker.publish.folder import PRIVATE, Folder, key_of
from disttrain_worker.publish.manifest import (
    MANIFEST,
    STAGED,
    ForeignManifestError,
    Manifest,
    StagedFile,
    is_result_name,
)
from disttrain_worker.publish.placement import Ownership, put_in_place
from disttrain_worker.read_ahead import in_parallel

_PIN = "pin-"
_SEARCH = f"{PRIVATE}/search"
_PROBE = f"{PRIVATE}.probe"
# Names that start with a dot are writes that the local store never finished.
_CLEARED = tuple(f"{PRIVATE}/{start}" for start in (CHECKPOINT, _PIN, STAGED, "."))

log = logging.getLogger(__name__)


class Output:
    """Once another attempt or job has claimed the output, whatever writes raises Superseded."""

    def __init__(self, folder: Folder, fence: Fence, job_id: str) -> None:
        self.location = folder.location
        self._folder = folder
        self._fence = fence
        self._job_id = job_id
        self._checkpoints: dict[str, CheckpointFiles] = {}
        self._staged: set[StagedFile] = set()
        self._published: Manifest | None = None

    @classmethod
    def claim(cls, location: str, job_id: str, attempt: int) -> "Output":
        """Prove that the output is writable, take it over, and finish an interrupted publish."""
        folder = Folder(location)
        try:
            folder.write(_PROBE, b"")
            folder.delete(_PROBE)
        except JobError as error:  # speak of what the user named
            raise type(error)(str(error).replace(folder.locate(_PROBE), location)) from None
        output = cls(folder, Fence.take(folder, job_id, attempt), job_id)
        with output._fence.holding(), suppress(ForeignManifestError):  # check_free reports that
            output._recover(Manifest.read(folder))
        return output

    def check_free(self, names: Iterable[str]) -> None:
        """Refuse now if publishing these names or globs would meet a file that is not ours."""
        with self._fence.holding():
            Ownership(self._folder, self._owned()).refuse_foreign(names, as_globs=True)

    def pinned(self, name: str) -> Any:
        """What `pin` has kept under that name for this job; None if nothing sound."""
        path = self._pin_path(name)
        envelope = Envelope.unseal(self._folder.get(path) or b"", self._folder.locate(path))
        return envelope and envelope.value

    def pin(self, name: str, make: Callable[[], Any]) -> Any:
        """The JSON value that the first attempt of this job to ask got from `make`."""
        return self.pin_files(name, lambda: Envelope(make())).value

    def pin_files(self, name: str, make: Callable[[], Envelope]) -> Envelope:
        """The same for a value with files beside it."""
        path = self._pin_path(name)
        if (content := self._folder.get(path)) is None:
            content = make().seal()
            self._fence.check()
            if not self._folder.create(path, content):
                content = self._folder.get(path) or b""
        if envelope := Envelope.unseal(content, self._folder.locate(path)):
            return envelope
        log.warning("%s is damaged; finding %s anew", self._folder.locate(path), name)
        made = make()
        self._fence.write(path, made.seal())
        return Envelope(json.loads(json.dumps(made.value)), made.files)

    def least(self, name: str, value: int) -> int:
        """The least that any job has given under that name since the output was last cleared."""
        path = f"{PRIVATE}/{_PIN}{key_of(name)}"
        envelope = Envelope.unseal(self._folder.get(path) or b"", self._folder.locate(path))
        if envelope and envelope.value <= value:
            return int(envelope.value)
        self._fence.write(path, Envelope(value).seal())
        return value

    def save_checkpoint(self, fingerprint: str, files: Mapping[str, bytes]) -> None:
        self._checkpoints_of(fingerprint).save(files)

    def load_checkpoint(self, fingerprint: str) -> dict[str, bytes] | None:
        """The newest sound checkpoint with this fingerprint, whichever job saved it."""
        return self._checkpoints_of(fingerprint).load()

    def save_search(self, trials: Envelope) -> None:
        """Unlike a checkpoint it outlasts the job, so that a later one can add trials."""
        self._fence.write(_SEARCH, trials.seal())

    def load_search(self) -> Envelope | None:
        """None if there is none, or if it is damaged."""
        return Envelope.unseal(self._folder.get(_SEARCH) or b"", self._folder.locate(_SEARCH))

    def stage(self, name: str, content: bytes | Path) -> StagedFile:
        """Upload a file for `publish`. It is kept, across attempts and jobs, until one succeeds."""
        if not is_result_name(name):
            raise OutputError(f"{name!r} cannot be the name of a file in {self.location}")
        staged = StagedFile.describe(name, content)
        self._fence.check()
        self._folder.write(staged.staged_path, content)
        self._staged.add(staged)
        return staged

    def has(self, staged: StagedFile) -> bool:
        """Whether a staged file is still there, intact."""
        with self._fence.holding():
            there = self._folder.stat(staged.staged_path)
            return self._folder.holds(there, staged.size, staged.sha256)

    def publish(self, files: Sequence[StagedFile], details: Mapping[str, Any]) -> None:
        """Replace the earlier result. At every moment the manifest lists one of the two, whole."""
        self._fence.check()
        names = {file.name for file in files}
        if len(names) != len(files):
            raise OutputError(f"two files for {self.location} have the same name")
        with self._fence.holding():
            for file, ready in zip(files, in_parallel(self._is_ready, files), strict=True):
                if not ready:
                    raise OutputError(
                        f"the staged {file.name} in {self.location} is gone or damaged"
                    )
            earlier = self._owned()
            Ownership(self._folder, earlier).refuse_foreign(names)
            manifest = Manifest(self._job_id, tuple(files), details, replaces=earlier)
            self._fence.write(MANIFEST, manifest.encode())
            self._published = put_in_place(self._folder, self._fence, manifest)
        self.clear()

    def amend(self, details: Mapping[str, Any]) -> None:
        """Add to the published manifest what has happened since. The files stay as they are."""
        assert self._published
        self._published = replace(self._published, details={**self._published.details, **details})
        self._fence.write(MANIFEST, self._published.encode())

    def published(self) -> dict[str, Any] | None:
        """The manifest, if this attempt or an earlier one of this very job has published."""
        return self._published.to_dict() if self._published else None

    def _pin_path(self, name: str) -> str:
        return f"{PRIVATE}/{_PIN}{key_of(self._job_id, name)}"

    def _recover(self, manifest: Manifest | None) -> None:
        if manifest and not manifest.in_place:
            if not all(in_parallel(self.has, manifest.files)):
                log.warning("an interrupted publish to %s has lost its files", self.location)
                return
            log.info("finishing an interrupted publish to %s", self.location)
            manifest = put_in_place(self._folder, self._fence, manifest)
        if manifest and manifest.job_id == self._job_id:
            self._published = manifest
            self.clear()

    def _owned(self) -> tuple[StagedFile, ...]:
        try:
            manifest = Manifest.read(self._folder)
        except ForeignManifestError as error:
            raise OutputError(f"{error}; move it or choose another output") from None
        return manifest.owned if manifest else ()

    def _is_ready(self, file: StagedFile) -> bool:
        if file not in self._staged:
            return self.has(file)
        there = self._folder.stat(file.staged_path)  # we wrote it, so spare the download
        return there is not None and there.size == file.size

    def _checkpoints_of(self, fingerprint: str) -> CheckpointFiles:
        if fingerprint not in self._checkpoints:
            self._checkpoints[fingerprint] = CheckpointFiles(self._folder, self._fence, fingerprint)
        return self._checkpoints[fingerprint]

    def delete_frames(self, inputs: Iterable[str]) -> None:
        """Once the result is out, delete those inputs that a Python call staged in this output."""
        for location in inputs if self._published else ():
            if location.startswith(self._folder.locate(FRAME_PREFIX)):
                with suppress(JobError):  # the caller's handle tries too
                    self._fence.delete(f"{PRIVATE}/{location.rpartition('/')[2]}")

    def clear(self) -> None:
        """Delete checkpoints, pins and staged files. What is left, the next success deletes."""
        self._checkpoints.clear()
        try:
            paths = [path for path in self._folder.private_files() if path.startswith(_CLEARED)]
            in_parallel(self._fence.delete, paths)
        except SupersededError:
            return
        except JobError as error:
            log.warning("could not clear the checkpoints: %s", error)
