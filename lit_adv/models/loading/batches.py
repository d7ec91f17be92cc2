"""Running a program that was exported for certain batch sizes on batches of any size."""

from collections.abc import Callable, Mapping
from typing import cast

import torch
from torch import Tensor


def in_batches(run: Callable[[Tensor], object], images: Tensor, least: int, most: int | None) -> object:
    """A short batch is filled up with blank images, whose rows are dropped."""
    results = []
    for part in images.split(most or len(images)):
        filler = part.new_zeros(max(0, least - len(part)), *part.shape[1:])
        results.append(run(torch.cat([part, filler]).contiguous()))
    return _joined(results, len(images))


def _joined(results: list[object], count: int) -> object:
    first = results[0]
    if isinstance(first, Tensor) and first.ndim:
        return torch.cat(cast(list[Tensor], results))[:count]
    if hasattr(first, "_asdict"):
        return _joined([each._asdict() for each in results], count)  # type: ignore[attr-defined]
    if isinstance(first, Mapping):
        return {key: _joined([each[key] for each in results], count) for key in first}  # type: ignore[index]
    if isinstance(first, tuple | list):
        return tuple(_joined(list(parts), count) for parts in zip(*results, strict=True))
    return None
