"""A 3×3 convolution with 4/9 of the products: F(2×2, 3×3) of Lavin and Gray (arXiv:1509.09308).

Its transforms are plain sums, so unlike F(4×4, 3×3) it is exact enough for bf16. It pays on wide and large features.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

_ONEDNN = torch.ops.mkldnn
_TAPS = [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]]
# A band of so many pixels stays in the cache.
_PIXELS_AT_ONCE = 56 * 112


class SmallWinograd:
    """A convolution of stride 1 and padding 1, and its adjoint."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias = weight, bias

    @cached_property
    def _forward_weights(self) -> list[Tensor]:
        return _packed(self.weight)

    @cached_property
    def _adjoint_weights(self) -> list[Tensor]:
        return _packed(self.weight.transpose(0, 1).flip(2, 3))

    def forward(self, features: Tensor) -> Tensor:
        return _convolve(features, self._forward_weights, self.bias)

    def adjoint(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        return _convolve(gradient, self._adjoint_weights, None)


def _packed(weight: Tensor) -> list[Tensor]:
    taps = torch.tensor(_TAPS)
    spectra = torch.kron(taps, taps) @ weight.permute(2, 3, 0, 1).reshape(9, -1).float()
    matrices = spectra.to(weight.dtype).view(16, *weight.shape[:2])
    return [_ONEDNN._reorder_linear_weight(matrix, _PIXELS_AT_ONCE // 4) for matrix in matrices]


def _convolve(features: Tensor, weights: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    def product(spectrum: Tensor, number: int) -> Tensor:
        # The sixth product goes into each of a tile's four outputs once.
        return _ONEDNN._linear_pointwise(spectrum, weights[number], bias if number == 5 else None, "none", [], "")

    count, _, height, width = features.shape
    padded = F.pad(features.movedim(1, 3), (0, 0, 1, 1 + width % 2, 1, 1 + height % 2))
    output = features.new_empty(count, height + height % 2, width + width % 2, weights[0].shape[0])
    band = 2 * max(1, _PIXELS_AT_ONCE // (2 * count * width))
    for top in range(0, height, band):
        lines = []
        for row, line in enumerate(_spectra(padded[:, top : top + band + 2], 1)):
            a, b, c, d = (product(spectrum, 4 * row + column) for column, spectrum in enumerate(_spectra(line, 2)))
            lines.append((a.add_(b).add_(c), b.sub_(c).sub_(d)))
        for column, (a, b, c, d) in enumerate(zip(*lines, strict=True)):
            torch.add(a.add_(b), c, out=output[:, top : top + band : 2, column::2])
            torch.sub(b.sub_(c), d, out=output[:, top + 1 : top + band : 2, column::2])
    return output[:, :height, :width].contiguous().movedim(3, 1)


def _spectra(values: Tensor, dimension: int) -> Iterator[Tensor]:
    """One at a time, so that each is still in the cache when it is used."""
    a, b, c, d = values.unfold(dimension, 4, 2).unbind(-1)
    yield a - c
    yield b + c
    yield c - b
    yield b - d
