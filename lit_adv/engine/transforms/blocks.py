"""Transforms that cut each image into blocks of its own: BSR's and SIA's."""

import torch
from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.geometry import (
    choose,
    dct_matrix,
    pixel_grid,
    sample,
    separable,
    source_of,
)
from lit_adv.engine.transforms.base import Transform


def _locate(positions: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For a line that is cut into pieces of `sizes`: each position's piece, that piece's start, and its size."""
    ends = sizes.cumsum(-1)
    piece = (positions[..., None] >= ends[..., None, :-1]).sum(-1)
    return piece, (ends - sizes).gather(-1, piece), sizes.gather(-1, piece)


def _random_sizes(draws: Draws, side: int, *shape: int) -> Tensor:
    """Whole sizes of at least 1 that add up to `side` along the last dimension."""
    shares = draws.uniform(*shape).cumsum(-1)
    ends = (shares / shares[..., -1:] * (side - shape[-1])).round()
    return ends.diff(prepend=torch.zeros_like(ends[..., :1])) + 1


class BlockShuffle(Transform):
    """BSR: shuffle strips along a random axis, rotate each by up to `rotation` degrees, then cut and shuffle each."""

    def __init__(self, blocks: int = 3, rotation: float = 24.0) -> None:
        self.blocks = blocks
        self.rotation = rotation

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        height, width = images.shape[-2:]
        by_rows = draws.chance(0.5, 1, 1)
        rows, columns = self._sources(draws.at("strips"), height, width)
        # On a square the other axis is the same map, transposed.
        other = (rows, columns) if height == width else self._sources(draws.at("strips"), width, height)
        rows, columns = torch.where(by_rows, rows, other[1].mT), torch.where(by_rows, columns, other[0].mT)
        return sample(images, rows.to(images), columns.to(images))

    def _shuffle(self, draws: Draws, side: int, *shape: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For each output position: its slot, its place in that slot, the slot's size, and its source's start."""
        sizes = _random_sizes(draws, side, *shape, self.blocks)
        order = draws.uniform(*shape, self.blocks).argsort(-1)
        positions = torch.arange(side, device=sizes.device)
        slot, start, size = _locate(positions, sizes.gather(-1, order))
        return slot, positions - start, size, (sizes.cumsum(-1) - sizes).gather(-1, order).gather(-1, slot)

    def _sources(self, draws: Draws, height: int, width: int) -> tuple[Tensor, Tensor]:
        strip, row, size, top = (part[..., None] for part in self._shuffle(draws, height))
        _, place, _, left = self._shuffle(draws, width, self.blocks)
        x = (place + left - (width - 1) / 2).gather(1, strip.expand(-1, -1, width))
        y = row - (size - 1) / 2
        angle = draws.within(self.rotation, self.blocks, 1).deg2rad().gather(1, strip)
        x, y = x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()
        return torch.where(y.abs() < size / 2, y + (size - 1) / 2 + top, -2), x + (width - 1) / 2


class BlockEdits(Transform):
    """SIA: each block of a random grid gets one of ten edits."""

    EDITS = ("roll_down", "roll_right", "flip_rows", "flip_columns", "turn", "dim", "noise", "shrink", "dct", "drop")

    def __init__(self, blocks: int = 3) -> None:
        self.blocks = blocks

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        count, (channels, height, width) = self.blocks**2, images.shape[1:]
        rows, columns = pixel_grid(images)
        down, across = _Cuts(rows[..., 0], self.blocks, draws), _Cuts(columns[:, 0], self.blocks, draws)

        def per_pixel(values: Tensor) -> Tensor:
            return down.per_position(across.per_position(values.unflatten(2, (self.blocks, -1)).mT).mT)

        edit = draws.integers(len(self.EDITS), 1, count)
        chosen = {name: edit == index for index, name in enumerate(self.EDITS)}
        amount = draws.uniform(1, count).to(images)

        roll_down, roll_right, flip_rows, flip_columns = (
            values.unflatten(2, (self.blocks, -1))
            for values in (
                amount * chosen["roll_down"],
                amount * chosen["roll_right"],
                chosen["flip_rows"] | chosen["turn"],
                chosen["flip_columns"] | chosen["turn"],
            )
        )
        source_row = across.per_position(down.sources(roll_down, flip_rows).mT).mT
        source_column = down.per_position(across.sources(roll_right.mT, flip_columns.mT).mT)
        source = (source_row * width + source_column).flatten(2).expand(-1, channels, -1)
        edited = images.flatten(2).gather(2, source).view(images.shape)

        kept = torch.where(chosen["drop"], draws.chance(0.9, channels, count) / 0.9, 1)
        edited = edited * per_pixel(torch.where(chosen["dim"], amount, kept))
        shrunk = images
        for from_rows, from_columns in zip(down.shrink(0.8), across.shrink(0.8), strict=True):
            shrunk = sample(shrunk, from_rows[:, :, None], from_columns[:, None])
        for name, result in (
            ("noise", (images + draws.within(16 / 255, channels, height, width)).clamp(0, 1)),
            ("shrink", shrunk),
            ("dct", separable(images, down.low_pass(0.6), across.low_pass(0.6))),
        ):
            edited = choose(per_pixel(chosen[name].to(images)), result, edited)
        return edited


class _Cuts:
    """One axis of SIA's grid. Its maps keep within each piece, so one call treats every block."""

    def __init__(self, positions: Tensor, pieces: int, draws: Draws) -> None:
        sizes = _random_sizes(draws, positions.shape[1], pieces).to(positions)
        self.piece, self.start, self.size = _locate(positions, sizes)
        self.index = positions - self.start

    def per_position(self, values: Tensor) -> Tensor:
        """From one row per piece to one row per position."""
        images, channels = (torch.arange(count, device=values.device) for count in values.shape[:2])
        return values[images[:, None, None], channels[:, None], self.piece[:, None]]

    def sources(self, roll: Tensor, flip: Tensor) -> Tensor:
        index, start, size = (part[:, None, :, None] for part in (self.index, self.start, self.size))
        rolled = index - (self.per_position(roll) * size).floor()
        return (start + torch.where(self.per_position(flip), size - 1 - index, rolled + size * (rolled < 0))).long()

    def shrink(self, rate: float) -> tuple[Tensor, Tensor]:
        """Where each position reads from as the pieces shrink, and then as they grow back."""
        small = (self.size * rate).floor().clamp(min=1)
        there, back = source_of(self.index, self.size, small), source_of(self.index, small, self.size)
        return self.start + there, self.start + back

    def low_pass(self, share: float) -> Tensor:
        kept = (self.piece[:, :, None] == self.piece[:, None, :]) & (self.index < share * self.size)[..., None]
        basis = dct_matrix(self.index, self.size) * kept
        return basis.mT @ basis
