"""A convolution whose weights are put in oneDNN's layout once. Torch's own does that again at every call."""

from functools import lru_cache, partial

import torch
from torch import Tensor

_ONEDNN = torch.ops.mkldnn
_NO_ACTIVATION: tuple[object, ...] = ("none", [], "")
# The layout depends on the input's shape, and a wrong one is up to ten times slower. Each shape costs a copy.
_SHAPES_KEPT = 2


class Prepacked:
    """An ungrouped, undilated convolution and its adjoint."""

    def __init__(self, weight: Tensor, bias: Tensor | None, padding: tuple[int, ...], stride: tuple[int, ...]) -> None:
        self.weight, self.bias, self.padding, self.stride = weight, bias, padding, stride
        self.forward_weight, self.adjoint_weight = (
            lru_cache(_SHAPES_KEPT)(partial(pack, self.weight))
            for pack in (_ONEDNN._reorder_convolution_weight, _ONEDNN._reorder_convolution_transpose_weight)
        )

    def forward(self, features: Tensor) -> Tensor:
        geometry = (self.padding, self.stride, (1, 1), 1)
        weight = self.forward_weight(*geometry, features.shape)
        return _ONEDNN._convolution_pointwise(features, weight, self.bias, *geometry, *_NO_ACTIVATION)

    def adjoint(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        sides = zip(shape[2:], self.padding, self.weight.shape[2:], self.stride, strict=True)
        unread = tuple((side + 2 * margin - taps) % stride for side, margin, taps, stride in sides)
        geometry = (self.padding, unread, self.stride, (1, 1), 1)
        weight = self.adjoint_weight(*geometry, gradient.shape)
        return _ONEDNN._convolution_transpose_pointwise(gradient, weight, None, *geometry, *_NO_ACTIVATION)
