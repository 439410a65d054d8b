"""What warehouses and engines leave in the folder of an export, beside the files with rows."""

import re

from disttrain_worker.storage import File

_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SLICE = re.compile(
    "|".join(
        [
            r"^part[-_.]|-part-(r-)?\d+|^\d+\.part\b",  # Spark, Hadoop, Glue, Dask
            r"\d{4}_part_\d\d",  # Redshift
            r"^\d{6}_\d+|bucket[-_]\d{5}",  # Hive, Athena
            r"-\d{5}-of-\d{5}",  # Beam
            r"(?<!\d)0{6}\d{6}(?!\d)",  # BigQuery
            r"(^|_)data_\d+_\d+_\d+",  # Snowflake
        ]
    )
)
_ATHENA_SIDE_FILE = re.compile(rf".*(\.(csv|txt)\.metadata|{_UUID}(\.metadata|-manifest\.csv))")
# `UNLOAD ... TO 'prefix' MANIFEST` writes prefix0000_part_00, or prefix000, and prefixmanifest.
_REDSHIFT_SLICE = re.compile(r"(.*?)(?:([^/=]+=[^/]*/)*\d{4}_part_\d+|000)(\.\w+)*")


def is_slice(location: str) -> bool:
    """Whether it is named as one task's share of an export, which may well have no rows."""
    return bool(_SLICE.search(location.rpartition("/")[2]))


def without_side_files(files: list[File]) -> list[File]:
    """Drop manifests and the like. It goes by names alone, as a file may be on another node."""
    prefixes = set()
    if any(file.location.endswith("manifest") for file in files):
        slices = (_REDSHIFT_SLICE.fullmatch(file.location) for file in files)
        prefixes = {found[1] for found in slices if found}
    manifests = {prefix + name for prefix in prefixes for name in ("manifest", ".manifest")}
    manifests |= {prefix[: prefix.rfind("/") + 1] + "manifest" for prefix in prefixes}
    return [
        file
        for file in files
        if file.location not in manifests and not _ATHENA_SIDE_FILE.fullmatch(file.location)
    ]
