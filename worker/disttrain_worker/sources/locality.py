"""Listing a job's tables on all ranks together, as each node may have files on its own disk.

The table is all that any rank sees at its paths. Files of one name are one file if their content
is the same, and otherwise several. Each byte is then read by one rank that can see it.
"""

import hashlib
import logging
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from disttrain.errors import DataError, InputChangedError
from disttrain_worker.collectives import Peers, fail_together, gather
from disttrain_worker.sources.commits import Objection, committed_files
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.pinning import list_table, refuse_overlap
from disttrain_worker.sources.query import WHOLE_TABLE, TableQuery
from disttrain_worker.sources.registry import source_at
from disttrain_worker.sources.shares import Span, spans
from disttrain_worker.storage import File, FileStream, store_for

_HELD_OUT = ("validation", "test")
_DATA = ("train", *_HELD_OUT)
_UNSHARED = (
    "{} is a Delta or Iceberg table that not every rank sees alike; put it in a bucket, or on a"
    " volume that all of them mount"
)
log = logging.getLogger(__name__)


def list_tables(
    tables: Mapping[str, Sequence[str]],
    peers: Peers,
    objection: Objection,
    queries: Mapping[str, TableQuery],
) -> dict[str, Listing]:
    """Every rank calls this together. `objection` may refuse the files of any one location."""
    listings, find = {}, partial(committed_files, objection=objection)
    for name, locations in tables.items():
        query = queries.get(name, WHOLE_TABLE)
        try:
            listings[name] = _list_together(locations, query, peers, find)
            # Held-out tables inherit the time of `train`, and may be plain files even so.
            if query.as_of is not None and not listings[name].snapshots and name not in _HELD_OUT:
                raise DataError(
                    f"asOf needs a Delta or Iceberg table, but {' and '.join(locations)} keeps no"
                    " earlier versions"
                )
        except DataError as error:
            raise DataError(f"{_field(name)}: {error}") from None

    # The tables of `data` must not overlap, but a file may give a graph both nodes and edges.
    groups = [[name for name in _DATA if name in tables], *([n] for n in tables if n not in _DATA)]
    on_disk = any(_is_path(at) for locations in tables.values() for at in locations)
    with fail_together(peers):
        for names in groups if on_disk or peers.rank == 0 else []:
            refuse_overlap({_field(name): listings[name] for name in names})
    return listings


def _field(table: str) -> str:
    """The field that gives a table, such as `graph.nodes` for `nodes/user`."""
    section = "data" if table in _DATA else "predict" if table == "input" else "graph"
    return f"{section}.{table.partition('/')[0]}"


def _list_together(
    locations: Sequence[str], query: TableQuery, peers: Peers, find: Callable[..., list[File]]
) -> Listing:
    """Like `list_table`, with the files of every rank's disk."""
    paths = list(filter(_is_path, locations))
    tables = gather(peers, lambda: [at for at in paths if source_at(at)])
    if unshared := set().union(*tables) - set(paths).intersection(*tables):
        raise DataError(_UNSHARED.format(min(unshared)))
    with fail_together(peers):
        own = {at: find(at, required=False) for at in paths if at not in tables[0]}
    found: dict[str, list[File]] = {}
    copies: dict[str, dict[str, str]] = defaultdict(dict)
    for at in own:
        files = _union(own[at], peers)
        digests, originals = _digests(files, own[at], peers), dict[object, File]()
        for file in files:
            original = originals.setdefault((file.location, digests.get(file, file.version)), file)
            if original is not file:
                copies[file.location][file.version] = original.version
        found[at] = list(originals.values())
    # A table's format may have to be told from its first file, which only some ranks can open.
    first = next((file for file in found.get(locations[0], []) if file.size), None)
    lister = peers.allgather(first is None or first in own[locations[0]]).index(True)

    def listed() -> object:
        return list_table(locations, query, lambda at: found.get(at) or find(at)).to_dict()

    listing = gather(peers, listed if peers.rank == lister else lambda: None)[lister]
    return Listing.model_validate(listing | {"copies": copies or None})


def placed(listing: Listing, peers: Peers) -> Listing:
    """The listing as this rank is to read it, with a plan unless every rank sees every file.

    All ranks call this together.
    """
    files, unseen = list(listing.files), []
    with fail_together(peers):
        for index, file in enumerate(listing.files):
            here = store_for(file.location).stat(file.location) if _is_path(file.location) else file
            copies = (listing.copies or {}).get(file.location, {})
            if here and copies.get(here.version, here.version) == file.version:
                files[index] = here
            else:
                unseen.append(index)
    blind = list(map(set, peers.allgather(unseen)))
    if not any(blind):
        return listing.model_copy(update={"files": files})
    if lost := set.intersection(*blind):
        raise InputChangedError(
            f"{files[min(lost)].location} was changed or deleted after the job first saw it, or"
            " lies on a node that now has no rank"
        )
    if listing.snapshots:
        raise DataError(_UNSHARED.format(" and ".join(listing.locations)))
    log.info("Files that only some ranks see: %d of %d", len(set.union(*blind)), len(files))
    plan = make_plan([file.size for file in files], blind)
    return listing.model_copy(update={"files": files, "plan": plan})


def make_plan(sizes: Sequence[int], blind: Sequence[Collection[int]]) -> list[list[Span]]:
    """Each rank's bytes, given the files that it cannot see.

    The files that the fewest ranks see are shared out first, and the others even out the loads.
    """
    groups = defaultdict(list)
    for file in range(len(sizes)):
        groups[tuple(rank for rank, unseen in enumerate(blind) if file not in unseen)].append(file)
    plan: list[list[Span]] = [[] for _ in blind]
    loads = [0] * len(blind)
    for ranks in sorted(groups, key=len):
        files, start = groups[ranks], 0
        own_sizes = [sizes[file] for file in files]
        level = _level([loads[rank] for rank in ranks], sum(own_sizes))
        for rank in ranks:
            end = start + max(level - loads[rank], 0)
            for span in spans(own_sizes, start, end):
                plan[rank].append(span._replace(part=files[span.part]))
                loads[rank] += span.end - span.start
            start = end
    return [sorted(own) for own in plan]


def _level(loads: list[int], amount: int) -> int:
    """How high the lightest loads must be filled for them to take `amount` more."""
    levels = range(max(loads) + amount + 1)
    return bisect_left(levels, amount, key=lambda level: sum(max(level - x, 0) for x in loads))


def _union(own: list[File], peers: Peers) -> list[File]:
    """All ranks' files. Ranks send only what rank 0 lacks, which on a shared disk is nothing."""
    mine = {(file.location, file.version, file.size): file for file in own}
    on_rank_0 = set(map(tuple, peers.broadcast(list(mine))))
    extras = peers.allgather([key for key in mine if key not in on_rank_0])
    everywhere = on_rank_0.union(*(map(tuple, keys) for keys in extras))
    return [
        mine.get((location, version, size)) or File(location=location, size=size, version=version)
        for location, version, size in sorted(everywhere)
    ]


def _digests(files: list[File], own: list[File], peers: Peers) -> dict[File, str]:
    """The SHA-256 of each file that may be a copy, as another has the same name and size."""
    alike = Counter((file.location, file.size) for file in files)
    doubtful = [file for file in files if alike[file.location, file.size] > 1]
    if not doubtful:
        return {}
    here = set(own)
    seen = peers.allgather([file in here for file in doubtful])

    def digest(file: File, viewers: tuple[bool, ...]) -> str:
        if viewers.index(True) != peers.rank:
            return ""
        return hashlib.file_digest(FileStream(file), "sha256").hexdigest()

    digests = gather(peers, lambda: list(map(digest, doubtful, zip(*seen, strict=True))))
    return dict(zip(doubtful, map(max, zip(*digests, strict=True)), strict=True))


def _is_path(location: str) -> bool:
    """Only a plain path can differ from node to node. A claim is one volume for all."""
    return "://" not in location
