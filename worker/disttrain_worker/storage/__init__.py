"""Files on local disk, claims, S3, GCS, Azure and OSS, behind one small interface."""

from disttrain_worker.storage.local import check_claim
from disttrain_worker.storage.opening import FileStream, read_bytes, store_for
from disttrain_worker.storage.planned import would_find
from disttrain_worker.storage.store import File, Store, join
from disttrain_worker.storage.survey import Survey

__all__ = [
    "File",
    "FileStream",
    "Store",
    "Survey",
    "check_claim",
    "join",
    "read_bytes",
    "store_for",
    "would_find",
]
