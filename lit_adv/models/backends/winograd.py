"""A 3×3 convolution with a quarter of the products: F(4×4, 3×3) of Lavin and Gray (arXiv:1509.09308)."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

_INTO = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_TAPS_TIMES_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_BACK = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
# So many tiles and their transforms stay in the cache.
_TILES_AT_ONCE = 512


class Winograd:
    """A 3×3 convolution of stride 1 and its adjoint, which share one set of transformed weights."""

    def __init__(self, weight: Tensor, bias: Tensor | None, padding: Sequence[int]) -> None:
        lines = map(weight.new_tensor, (_INTO, _TAPS_TIMES_24, _BACK))
        self.into, taps, self.back = (torch.kron(line, line) for line in lines)
        self.weight = (taps / 24**2 @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, -1, len(weight))
        self.bias = 0 if bias is None else bias
        self.padding = padding

    def forward(self, features: Tensor) -> Tensor:
        return _convolve(features, self.into, self.weight, self.back, self.bias, self.padding)

    def adjoint(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        # Turning each tile by half a turn, going in and coming out, does what turning the taps would.
        padding = [2 - margin for margin in self.padding]
        return _convolve(gradient, self.into.flip(1), self.weight.mT, self.back.flip(0), 0, padding)


def _convolve(
    features: Tensor, into: Tensor, weight: Tensor, back: Tensor, bias: Tensor | int, padding: Sequence[int]
) -> Tensor:
    top, left = padding
    height, width = features.shape[2] + 2 * top - 2, features.shape[3] + 2 * left - 2
    margins = (0, 0, left, left + -width % 4, top, top + -height % 4)
    tiles = F.pad(features.movedim(1, 3), margins).unfold(1, 6, 4).unfold(2, 6, 4).movedim(3, 5)
    count, rows, columns = tiles.shape[:3]
    output = features.new_empty(count, rows, 4, columns, 4, weight.shape[2])
    band = max(1, _TILES_AT_ONCE // columns)
    images = max(1, band // rows)
    for image, row in product(range(0, count, images), range(0, rows, band)):
        part = slice(image, image + images), slice(row, row + band)
        spectra = _each(into, tiles[part].reshape(-1, 36, weight.shape[1]))
        mixed = spectra.transpose(0, 1).bmm(weight).transpose(0, 1)
        patches = output[part].transpose(2, 3)
        torch.add(_each(back, mixed).view_as(patches), bias, out=patches)
    return output.view(count, 4 * rows, 4 * columns, -1)[:, :height, :width].contiguous().movedim(3, 1)


def _each(matrix: Tensor, tiles: Tensor) -> Tensor:
    return matrix.expand(len(tiles), -1, -1).bmm(tiles)
