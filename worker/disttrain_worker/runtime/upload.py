"""Takes every rank's files to the output. They pass through rank 0's scratch disk in pieces."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from disttrain_worker.publish import Output, StagedFile
from disttrain_worker.read_ahead import read_ahead
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.storage.scratch import scratch_errors

PREDICTIONS = "predictions"
PIECE_BYTES = 4 << 20
PART_ROWS = 500_000
PART_BYTES = 32 << 20
_UPLOADS = 4  # at once, and so the most files of other ranks that rank 0 has on disk


class Upload:
    def __init__(self, gang: Communicator, output: Output | None) -> None:
        self.staged: list[StagedFile] = []  # on rank 0: the files of the result so far
        self._gang, self._output = gang, output
        self._numbers = count()
        self._waiting: dict[str, Path] = {}

    def scratch(self) -> Path:
        """A new path on this rank's scratch disk."""
        return Path(self._folder.name, str(next(self._numbers)))

    def add(self, name: str) -> Path:
        """Where to write that file. What several ranks write for one name is joined in order."""
        path = self._waiting[name] = self.scratch()
        return path

    @scratch_errors()
    def add_contents(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            self.add(name).write_bytes(content)

    @scratch_errors()
    def deliver(self) -> None:
        """Stage what each rank has added. All ranks call this together."""
        gang, waiting = self._gang, dict(sorted(self._waiting.items()))
        self._waiting = {}
        senders = defaultdict(list)
        for rank, names in enumerate(gang.gather_bytes(json.dumps([*waiting]).encode())):
            for name in json.loads(names):
                senders[name].append(rank)
        if gang.rank:
            for path in waiting.values():
                self._send(path)
            return
        arriving = (
            self._receive(name, waiting.get(name), senders[name]) for name in sorted(senders)
        )
        self.staged += read_ahead(self._stage, arriving, _UPLOADS - 1, threads=_UPLOADS, wait=True)

    def deliver_table(self, folder: str, table: pa.Table) -> None:
        """Deliver all ranks' tables as Parquet parts in that folder."""
        list(self.deliver_rows(folder, table.to_batches(1 << 14), table.schema))

    def deliver_rows(
        self,
        folder: str,
        batches: Iterable[pa.RecordBatch],
        schema: pa.Schema,
        done: list[int] | None = None,
        part_rows: int = PART_ROWS,
    ) -> Iterator[list[int]]:
        """Deliver all ranks' rows as Parquet parts whose names sort by rank, and then by row.

        Yields each rank's delivered rows after every part; `done` has those of an earlier attempt.
        """
        gang, parts = self._gang, _parts(batches, min(part_rows, PART_ROWS))
        done = done or [0] * gang.world_size
        while True:
            part = next(parts, schema.empty_table())
            counts = gang.allgather(part.num_rows)
            is_empty = not any([*counts, *done])  # then one part still tells the columns
            if part.num_rows or (is_empty and gang.rank == 0):
                name = f"{folder}/part-{gang.rank:05d}-{done[gang.rank]:012d}.parquet"
                repetitive = [f.name for f in schema if not pa.types.is_floating(f.type)]
                with scratch_errors():
                    pq.write_table(part, self.add(name), use_dictionary=repetitive)
            self.deliver()
            if not any(counts):
                return
            yield (done := [before + rows for before, rows in zip(done, counts, strict=True)])

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()

    def _send(self, path: Path) -> None:
        with path.open("rb") as stream:
            while piece := stream.read(PIECE_BYTES):
                self._gang.send(0, piece)
        self._gang.send(0, b"")
        path.unlink()

    def _receive(self, name: str, own: Path | None, ranks: list[int]) -> tuple[str, Path]:
        path = own or self.scratch()
        with path.open("ab") as stream:
            for rank in filter(None, ranks):
                while piece := self._gang.receive(rank):
                    stream.write(piece)
        return name, path

    def _stage(self, file: tuple[str, Path]) -> StagedFile:
        assert self._output
        staged = self._output.stage(*file)
        file[1].unlink()
        return staged


def parts_in(folder: str) -> str:
    """A pattern for the files that `deliver_rows` writes there."""
    return f"{folder}/part-*.parquet"


def _parts(batches: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        held.append(batch)
        rows, size = rows + batch.num_rows, size + batch.nbytes
        if rows >= most_rows or size >= PART_BYTES:
            yield pa.Table.from_batches(held)
            held, rows, size = [], 0, 0
    if rows:
        yield pa.Table.from_batches(held)
