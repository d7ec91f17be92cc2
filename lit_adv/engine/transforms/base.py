"""The transform interface, and the two ways to combine transforms."""

from collections.abc import Sequence

from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError
from lit_adv.core.geometry import choose


class Transform:
    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        raise NotImplementedError


class Chain(Transform):
    """Transforms in order; with none, the images as they are."""

    def __init__(self, transforms: Sequence[Transform] = ()) -> None:
        self.transforms = transforms

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        for index, transform in enumerate(self.transforms):
            images = transform(images, draws.at(index))
        return images


class Sometimes(Transform):
    """A transform that each image gets with some probability."""

    def __init__(self, transform: Transform, probability: float = 0.5) -> None:
        if not 0 <= probability <= 1:
            raise InputError(f"probability must lie in [0, 1], not {probability}.")
        self.transform = transform
        self.probability = probability

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        return choose(draws.chance(self.probability, 1, 1, 1), self.transform(images, draws.at("inner")), images)
