"""Work that a step needs and that is done only once, ahead of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

import torch
from torch import Tensor

_AHEAD = ContextVar("ahead", default=False)
Numbers = float | tuple["Numbers", ...]


@contextmanager
def ahead() -> Iterator[None]:
    """What is made inside is kept for the later steps, so a recording of this step leaves the making out."""
    token = _AHEAD.set(True)
    try:
        yield
    finally:
        _AHEAD.reset(token)


def is_ahead() -> bool:
    return _AHEAD.get()


@lru_cache(256)
def constant(values: Numbers, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Uploaded once, so that no step waits for it. It is shared: never write to it."""
    with torch.inference_mode(False), ahead():
        return torch.tensor(values, device=device, dtype=dtype)
