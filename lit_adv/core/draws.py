"""Random numbers that depend on the seed, the image and the place in the attack, and on nothing else."""

import math
import zlib
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from lit_adv.core.ahead import ahead, constant
from lit_adv.core.pixels import content_keys, scramble

# The most numbers that one draw may hold for all of a phase's steps. Noise for whole images exceeds it.
_TABLE_NUMBERS = 2**20
_ROW_NUMBERS = 2**8


class Draws:
    """One stream of random numbers per image. Every result has the batch as its first dimension.

    Successive calls give new numbers. `at` and `of_copy` start a fresh stream, the same one each time. With several
    `copies`, the batch is all images of the first, then all of the second, and so on.
    """

    #: How many draws this process has asked for, which shows whether an attack draws at all.
    tally = 0

    def __init__(self, keys: Tensor, copies: Sequence[int] = (0,)) -> None:
        self.keys = keys
        self.copies = tuple(copies)
        self._calls = 0

    @classmethod
    def for_images(cls, images: Tensor, seed: int) -> "Draws":
        return Draws(content_keys(images)).at(seed)

    def at(self, place: int | str | Tensor) -> "Draws":
        """A tensor holds the `code` of a place, which lets one recorded step stand for every step."""
        return Draws(scramble(self.keys + (place if isinstance(place, Tensor) else self.code(place))), self.copies)

    @staticmethod
    def code(place: int | str) -> int:
        return zlib.crc32(str(place).encode())

    def of_copy(self, copy: int) -> "Draws":
        return self.of_copies([copy] * len(self.copies))

    def of_copies(self, copies: Sequence[int]) -> "Draws":
        return Draws(self.keys, copies)

    @property
    def copy(self) -> int:
        """The copy's number, where there is only one."""
        (copy,) = self.copies
        return copy

    @property
    def copy_numbers(self) -> Tensor:
        """The copy's number for each row of the batch."""
        return constant(self.copies, self.keys.device, torch.long)[:, None].expand(-1, len(self.keys)).flatten()

    def derived(self, name: Hashable, numbers: int, make: Callable[["Draws"], Tensor]) -> Tensor:
        """`make(self)`, of so many `numbers` a row. It may be made for many steps at once, and is kept by `name`."""
        return make(self)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        def make(draws: Draws) -> Tensor:
            streams = draws.derived("streams", 1, Draws._next_streams)
            bits = scramble(streams[:, None] + torch.arange((count + 1) // 2, device=streams.device))
            # 23 bits and a half step keep the values strictly inside the interval in float32.
            unit = (bits.view(torch.int32)[:, :count] >> 9).float().add_(2**22 + 0.5).mul_(2**-23)
            return unit.mul_(high - low).add_(low).reshape(len(streams), *shape)

        Draws.tally += 1
        count = math.prod(shape)
        return self.derived((shape, low, high), count, make)

    def _next_streams(self) -> Tensor:
        self._calls += 1
        copies = self.copy if len(self.copies) == 1 else constant(self.copies, self.keys.device, torch.long)[:, None]
        return scramble(self.keys + ((copies << 32) + self._calls)).flatten()

    def within(self, radius: float, *shape: int) -> Tensor:
        return self.uniform(*shape, low=-radius, high=radius)

    def normal(self, *shape: int) -> Tensor:
        return self.within(1, *shape).erfinv_().mul_(math.sqrt(2))

    def integers(self, below: int | Tensor, *shape: int) -> Tensor:
        return (self.uniform(*shape).double() * below).long()

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(*shape) < probability


class Schedule:
    """The draws of a phase's steps. Each is made for all steps when the first asks for it, and then looked up."""

    def __init__(self, draws: Draws, steps: range) -> None:
        self._root, self._steps = draws, steps
        #: How many of the steps are done.
        self.step = draws.keys.new_zeros(1)
        self._codes = draws.keys.new_tensor([Draws.code(step) for step in steps])
        self._tables: dict[Hashable, tuple[Tensor, int]] = {}

    def now(self, tabled: bool) -> Draws:
        """This step's draws. Tables suit only parts that ask for the same draws at every step."""
        return _Scheduled(self, (), (0,)) if tabled else self._root.at(self._codes[self.step])

    def holds(self, numbers: int) -> bool:
        return numbers <= _ROW_NUMBERS and numbers * len(self._steps) * len(self._root.keys) <= _TABLE_NUMBERS

    def look_up(self, draws: "_Scheduled", name: Hashable, make: Callable[[Draws], Tensor]) -> tuple[Tensor, int]:
        """This step's rows of `make`, and how many calls the stream has had after it."""
        if (key := (draws.places, draws.copies, draws._calls, name)) not in self._tables:
            with ahead():
                every = Draws(scramble(self._root.keys + self._codes[:, None]).flatten(), draws.copies)
                for place in draws.places:
                    every = every.at(place)
                every._calls = draws._calls
                self._tables[key] = make(every).unflatten(0, (len(draws.copies), len(self._steps), -1)), every._calls
        table, calls = self._tables[key]
        return table.index_select(1, self.step).flatten(0, 2), calls


class _Scheduled(Draws):
    def __init__(self, schedule: Schedule, places: tuple[int | str, ...], copies: Sequence[int]) -> None:
        self.schedule, self.places, self.copies = schedule, places, tuple(copies)
        self._calls = 0

    @cached_property
    def keys(self) -> Tensor:  # type: ignore[override]
        return self.schedule.look_up(_Scheduled(self.schedule, self.places, (0,)), "keys", lambda draws: draws.keys)[0]

    def at(self, place: int | str | Tensor) -> Draws:
        if isinstance(place, Tensor):
            return super().at(place)
        return _Scheduled(self.schedule, (*self.places, place), self.copies)

    def of_copies(self, copies: Sequence[int]) -> Draws:
        return _Scheduled(self.schedule, self.places, copies)

    def derived(self, name: Hashable, numbers: int, make: Callable[[Draws], Tensor]) -> Tensor:
        if not self.schedule.holds(numbers):
            return make(self)
        rows, self._calls = self.schedule.look_up(self, name, make)
        return rows
