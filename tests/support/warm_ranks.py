"""Loaded last by the server that forks ranks: it does once what each of them would do again."""

import gc

import pyarrow as pa

from disttrain.record import Record


def _build(kind):
    """A record builds its validator on first use, which is half of a small job's work."""
    kind.model_rebuild(raise_errors=False)
    for subclass in kind.__subclasses__():
        _build(subclass)


_build(Record)
pa.array([])  # makes Arrow load its bridge to pandas
gc.freeze()  # a sweep would copy each page that a rank shares with the server
