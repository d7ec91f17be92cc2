"""What an attack works on, and what its watchers see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import torch
from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.per_image import stacked
from lit_adv.engine.replay import Replays
from lit_adv.models.surrogate import Surrogate


@dataclass
class Job:
    """One batch under attack."""

    images: Tensor
    labels: Tensor
    target_classes: Tensor | None
    ids: Sequence[str]
    draws: Draws
    surrogate: Surrogate
    watchers: Sequence["Watcher"] = ()
    steps_done: int = 0
    #: What the search starts from, where that is not the clean image.
    reconstruction: Tensor | None = None
    #: Which images have had no gradient in any step so far. None before the first phase.
    stalled: Tensor | None = None
    #: How many images may go through the network at once. Where the batch is smaller, its copies fill the pass.
    rows_in_pass: int = 1
    replays: Replays = field(default_factory=Replays)

    #: These may differ between batches that share a replay.
    unread_by_steps: ClassVar = ("ids", "watchers", "steps_done", "replays")

    @property
    def classes(self) -> Tensor:
        """The class that the losses are about: the target if there is one, otherwise the label."""
        return self.labels if self.target_classes is None else self.target_classes

    @property
    def loss_sign(self) -> int:
        """1 if the attack moves away from `classes`, -1 if towards them."""
        return 1 if self.target_classes is None else -1

    def part(self, rows: slice | Tensor) -> "Job":
        """A new job on some of the images: a slice, a mask or indices."""
        numbers = range(len(self.ids))[rows] if isinstance(rows, slice) else _indices(rows)
        return replace(
            self,
            images=self.images[rows],
            labels=self.labels[rows],
            target_classes=None if self.target_classes is None else self.target_classes[rows],
            ids=[self.ids[number] for number in numbers],
            draws=Draws(self.draws.keys[rows]),
            reconstruction=None,
            stalled=None,
        )

    def stacked(self, copies: int) -> "Job":
        """The batch so many times in a row."""
        return replace(
            self,
            images=stacked(self.images, copies),
            labels=stacked(self.labels, copies),
            target_classes=None if self.target_classes is None else stacked(self.target_classes, copies),
            ids=[*self.ids] * copies,
            draws=self.draws.of_copies(range(copies)),
        )


def _indices(rows: Tensor) -> list[int]:
    return (rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows).tolist()


@dataclass
class Step:
    """The state after `index` updates, counted over all phases."""

    job: Job
    index: int
    loss: Tensor
    #: The images that the gradient pass saw; a latent space decodes them at that pass's precision.
    preview: Tensor
    #: The images as they would be saved if the attack stopped here.
    result: Callable[[], Tensor]


Watcher = Callable[[Step], None]
