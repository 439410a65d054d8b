"""Batches of even weight: memory is bounded by bytes, and tiny batches are slow downstream."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

BATCH_BYTES = 8 << 20
_MAX_WAITING = 256  # a batch of one row takes far more memory than its bytes


def rebatch(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of at most about BATCH_BYTES, none of them empty."""
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    for batch in batches:
        if not batch.num_rows:
            continue
        size = batch.nbytes
        if waiting and waiting_bytes + size > BATCH_BYTES:
            yield _joined(waiting)
            waiting, waiting_bytes = [], 0
        if size > BATCH_BYTES and batch.num_rows > 1:
            half = batch.num_rows // 2
            yield from rebatch([batch.slice(0, half)])
            yield from rebatch([batch.slice(half)])
            continue
        waiting.append(batch)
        waiting_bytes += size
        if len(waiting) == _MAX_WAITING:
            waiting = [_joined(waiting)]
        if waiting_bytes >= BATCH_BYTES // 4:  # heavy enough not to be worth a copy
            yield _joined(waiting)
            waiting, waiting_bytes = [], 0
    if waiting:
        yield _joined(waiting)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
