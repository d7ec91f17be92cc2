"""Ranks wait for each other on the host, for as long as the slowest takes."""

from datetime import timedelta
from typing import cast
from weakref import WeakKeyDictionary

import torch.distributed as dist

# Lightning's own group gives up after 30 minutes, at which NCCL aborts the process. A dead rank is still noticed at
# once, because its connections close.
_PATIENCE = timedelta(days=30)
_GROUPS: WeakKeyDictionary[object, "dist.ProcessGroup"] = WeakKeyDictionary()


def patient_group() -> "dist.ProcessGroup | None":
    """None for a single process. The first call needs every rank, so it comes before any long work."""
    if not (dist.is_available() and dist.is_initialized()):
        return None
    if dist.group.WORLD not in _GROUPS:
        _GROUPS[dist.group.WORLD] = cast("dist.ProcessGroup", dist.new_group(backend="gloo", timeout=_PATIENCE))
    return _GROUPS[dist.group.WORLD]
