"""Random numbers that depend on the seed, the image and the place in the attack, and on nothing else."""

import math
import zlib

import torch
from torch import Tensor

from lit_adv.core.pixels import content_keys, scramble


class Draws:
    """One stream of random numbers per image. Every result has the batch as its first dimension.

    Successive calls give new numbers. `at` and `of_copy` start a fresh stream, the same one each time.
    """

    def __init__(self, keys: Tensor, copy: int = 0) -> None:
        self.keys = keys
        self.copy = copy
        self._calls = 0

    @classmethod
    def for_images(cls, images: Tensor, seed: int) -> "Draws":
        return cls(content_keys(images)).at(seed)

    def at(self, place: int | str | Tensor) -> "Draws":
        """A tensor holds the `code` of a place, which lets one recorded step stand for every step."""
        return Draws(scramble(self.keys + (place if isinstance(place, Tensor) else self.code(place))), self.copy)

    @staticmethod
    def code(place: int | str) -> int:
        return zlib.crc32(str(place).encode())

    def of_copy(self, copy: int) -> "Draws":
        return Draws(self.keys, copy)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        count = math.prod(shape)
        self._calls += 1
        stream = scramble(self.keys + (self.copy << 32) + self._calls)
        bits = scramble(stream[:, None] + torch.arange((count + 1) // 2, device=stream.device))
        # 23 bits and a half step keep the values strictly inside the interval in float32.
        unit = (bits.view(torch.int32)[:, :count] >> 9).float().add_(2**22 + 0.5).mul_(2**-23)
        return unit.mul_(high - low).add_(low).reshape(len(stream), *shape)

    def within(self, radius: float, *shape: int) -> Tensor:
        return self.uniform(*shape, low=-radius, high=radius)

    def normal(self, *shape: int) -> Tensor:
        return self.within(1, *shape).erfinv_().mul_(math.sqrt(2))

    def integers(self, below: int | Tensor, *shape: int) -> Tensor:
        return (self.uniform(*shape).double() * below).long()

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(*shape) < probability
