"""Between the stages of a graph job, freed memory goes back to the system."""

import ctypes

from disttrain_worker.sources.batches import release_freed_memory


def trim_heap() -> None:
    """glibc keeps the gaps that NumPy's arrays leave, and the next stage's may not fit in them."""
    release_freed_memory()
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
