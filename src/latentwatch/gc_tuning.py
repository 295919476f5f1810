"""torch, transformers and the SDKs create millions of objects, which each garbage collection traverses."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def raise_gc_threshold() -> Iterator[None]:
    """Collect less often in the block. Unsuitable for an eval, whose finished samples are cyclic garbage."""
    previous = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*previous)
