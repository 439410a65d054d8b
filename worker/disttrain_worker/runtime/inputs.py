"""A job's inputs as its first attempt saw them, and the fingerprint that follows from them."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from disttrain.job import JobSpec
from disttrain.job.length import length_field
from disttrain_worker.collectives import fail_together
from disttrain_worker.publish import Output
from disttrain_worker.publish.envelope import Envelope
from disttrain_worker.publish.fingerprint import fingerprinted_fields
from disttrain_worker.publish.readback import stray_results
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources import Listing
from disttrain_worker.sources.choosing import ChosenRows
from disttrain_worker.sources.locality import list_tables, placed
from disttrain_worker.sources.query import TableQuery


class Inputs:
    """Rank 0 records them in the output. All ranks call `tables` and the pins together."""

    def __init__(self, spec: JobSpec, gang: Communicator, output: Output | None) -> None:
        self._spec, self._gang, self._output = spec, gang, output
        self.chosen: dict[str, ChosenRows] = {}  # of the tables in `data`, to open them again
        self._listings: dict[str, Listing] = {}
        self._plans: list[object] = []
        self._others: dict[str, Any] = {}
        self._files: list[object] = []

    def tables(
        self, queries: Mapping[str, TableQuery], /, **locations: Sequence[str] | None
    ) -> dict[str, Listing]:
        """The files of each table, without any that were added after the job began."""
        gang, output = self._gang, self._output
        key = " ".join(["inputs", *locations])  # a function may list both `data` and `graph`
        if (pinned := gang.broadcast(output and output.pinned(key))) is None:
            given = {name: at for name, at in locations.items() if at}
            found = list_tables(given, gang, stray_results, queries)
            described = {name: listing.to_dict() for name, listing in found.items()}
            pinned = gang.broadcast(output and output.pin(key, lambda: described))
        self._listings |= {name: Listing.model_validate(found) for name, found in pinned.items()}
        listings = {name: placed(self._listings[name], gang) for name in pinned}
        # Ranks that see different files number the rows by a plan, which the next attempt may
        # change. If rows are held out by their numbers, no checkpoint of another plan must load.
        spec, data = self._spec, self._spec.data
        is_split = spec.finds_length or spec.tune
        if not data or data.validation_fraction or data.test_fraction or is_split:
            self._plans += [listing.plan for listing in listings.values() if listing.plan]
        return listings

    def pin(self, name: str, describe: Callable[[], Any]) -> Any:
        """For an input that is no table: the JSON value that `describe` first gave on rank 0."""
        self._others[name] = self._gang.broadcast(self._output and self._output.pin(name, describe))
        return self._others[name]

    def pin_file(self, name: str, read: Callable[[], tuple[Any, bytes]]) -> tuple[Any, bytes]:
        """The same for a JSON value and a file, whose copy outlasts a change to the original."""

        def packed() -> Envelope:
            value, content = read()
            return Envelope(value, {name: content})

        with fail_together(self._gang):
            pinned = self._output.pin_files(name, packed) if self._output else Envelope(None)
        value = self._gang.broadcast(pinned.value)
        content = bytes(self._gang.broadcast_bytes(pinned.files.get(name, b"")))
        self._files.append([value, hashlib.sha256(content).hexdigest()])
        return value, content

    def fingerprint(self, *extra: str) -> str:
        """A digest of the spec, the inputs and `extra`, but not of the number of replicas.

        Raising the job's length leaves it as it is. Only rank 0's counts.
        """
        return self.fingerprint_of(self._spec_as_begun, *extra)

    def fingerprint_of(self, spec: JobSpec, *extra: str) -> str:
        inputs = {name: listing.fingerprint() for name, listing in self._listings.items()}
        identity = [fingerprinted_fields(spec), inputs | self._others, extra, *self._plans]
        identity += self._files
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

    @cached_property
    def _spec_as_begun(self) -> JobSpec:
        """The spec, with the length that the unfinished training in the output began with."""
        spec, length = self._spec, length_field(self._spec)
        if not (length and self._output):
            return spec
        return length.set_in(spec, self._output.least(length.path, length.value_in(spec)))

    def details(self) -> dict[str, Any]:
        """The manifest's fields that list the inputs."""
        tables = {name: listing.to_dict() for name, listing in self._listings.items()}
        return {"inputs": tables} | ({"otherInputs": self._others} if self._others else {})
