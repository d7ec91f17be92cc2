"""What an attack works on, and what its watchers see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from lit_adv.engine.draws import Draws
from lit_adv.models.surrogate import Surrogate


@dataclass
class Job:
    """One batch under attack."""

    images: Tensor
    labels: Tensor
    targets: Tensor | None
    ids: Sequence[str]
    draws: Draws
    surrogate: Surrogate
    watchers: Sequence["Watcher"] = ()
    steps_done: int = 0
    #: What the search starts from, where that is not the clean image: a VAE's reconstruction.
    baseline: Tensor | None = None

    @property
    def classes(self) -> Tensor:
        """The class that the losses are about: the target if there is one, otherwise the label."""
        return self.labels if self.targets is None else self.targets

    @property
    def away(self) -> int:
        """1 if the attack moves away from `classes`, -1 if towards them."""
        return 1 if self.targets is None else -1

    def part(self, rows: slice) -> "Job":
        return replace(
            self,
            images=self.images[rows],
            labels=self.labels[rows],
            targets=None if self.targets is None else self.targets[rows],
            ids=self.ids[rows],
            draws=Draws(self.draws.keys[rows]),
        )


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
