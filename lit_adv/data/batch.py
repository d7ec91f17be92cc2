"""The batch that attacks and callbacks pass around."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

#: Stands for a missing label or target.
UNKNOWN = -1


@dataclass
class Batch:
    images: Tensor
    labels: Tensor
    targets: Tensor
    ids: list[str]
    #: Why a row's image could not be decoded, by id. Such a row holds a blank image.
    unreadable: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, images: Tensor, labels: Tensor | None = None, targets: Tensor | None = None, first: int = 0) -> "Batch":
        """A batch of bare tensors, with their positions as ids."""
        unknown = torch.full((len(images),), UNKNOWN)
        labels, targets = (torch.as_tensor(unknown if given is None else given) for given in (labels, targets))
        ids = [str(first + row) for row in range(len(images))]
        return cls(images, labels.to(images.device), targets.to(images.device), ids)

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, rows: Sequence[int]) -> "Batch":
        index, ids = list(rows), [self.ids[row] for row in rows]
        unreadable = {name: self.unreadable[name] for name in ids if name in self.unreadable}
        return Batch(self.images[index], self.labels[index], self.targets[index], ids, unreadable)

    def keep(self, rows: Sequence[int]) -> None:
        """Drop the other rows in place, which is how a callback keeps them from `test_step`."""
        vars(self).update(vars(self.rows(rows)))
