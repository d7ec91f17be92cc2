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
    target_classes: Tensor
    ids: list[str]
    #: Why a row's image could not be decoded, by id. Such a row holds a blank image.
    unreadable: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls, images: Tensor, labels: Tensor | None = None, target_classes: Tensor | None = None, first: int = 0
    ) -> "Batch":
        """A batch of bare tensors, with their positions as ids."""
        ids = [str(first + row) for row in range(len(images))]
        return cls(images, _class_indices(labels, images), _class_indices(target_classes, images), ids)

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, rows: Sequence[int]) -> "Batch":
        index, ids = list(rows), [self.ids[row] for row in rows]
        unreadable = {name: self.unreadable[name] for name in ids if name in self.unreadable}
        return Batch(self.images[index], self.labels[index], self.target_classes[index], ids, unreadable)

    def keep(self, rows: Sequence[int]) -> None:
        """Drop the other rows in place, which is how a callback keeps them from `test_step`."""
        vars(self).update(vars(self.rows(rows)))


def _class_indices(given: Tensor | None, images: Tensor) -> Tensor:
    """From any integer type, whole floats, a column, or one-hot rows. Anything else is left for the attack to name."""
    if given is None:
        return torch.full((len(images),), UNKNOWN, device=images.device)
    classes = torch.as_tensor(given).to(images.device)
    if classes.is_floating_point() and not (classes == classes.round()).all():
        return classes
    classes = classes.long()
    if classes.ndim == 2 and classes.shape[1] == 1:
        return classes[:, 0]
    one_hot = classes.ndim == 2 and bool(((classes >= 0).all(1) & (classes.sum(1) == 1)).all())
    return classes.argmax(1) if one_hot else classes
