"""A backward rule that sees past a ReLU's corner. The forward pass is the model's own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lit_adv.core.draws import Draws
from lit_adv.core.per_image import broadcast

#: Each spelling of a ReLU, and whether it works in place.
_RELUS = {F.relu: False, torch.relu: False, Tensor.relu: False, torch.relu_: True, Tensor.relu_: True}
_SAMPLED_UNITS = 128
_LARGE_PRIME = 2_147_483_647
_SHAKE = 3.0


@dataclass
class Softening:
    """How one pass treats its ReLUs."""

    #: A gate is sigmoid(slope × input / move), where the move is how far the layer's inputs are from the clean ones.
    slope: Tensor
    #: The slope is 1 + tilt times as steep for a unit that the loss wants higher, and 1 − tilt times for the others.
    tilt: Tensor
    #: If given, one stream for all images, which shifts the gates of the units that the loss wants higher.
    shake: Draws | None = None


class SoftRelus(TorchFunctionMode):
    """For one pass, ReLUs pass gradient by a sigmoid that is as wide as their inputs have moved from the clean image's.

    `anchors` has a sample of each ReLU's inputs on the clean images. Without `softening`, this pass fills it.
    """

    def __init__(self, count: int, anchors: list[Tensor], softening: Softening | None) -> None:
        super().__init__()
        self.count, self.anchors, self.softening = count, anchors, softening
        self.layer = -1

    def __torch_function__(
        self,
        function: Callable[..., Tensor],
        types: object,
        args: tuple[Tensor, ...] = (),
        options: dict[str, object] | None = None,
    ) -> Tensor:
        options = options or {}
        if function in _RELUS and args and self._is_per_image(features := args[0]):
            self.layer += 1
            sample = features.detach()[_sampled_units(features.shape[1:], features.device)]
            if self.softening is None:
                self.anchors.append(sample)
            elif self.layer < len(self.anchors):
                move = (sample - self.anchors[self.layer].to(sample)).abs().mean(1)
                return self._soft(features, move, self.softening, bool(options.get("inplace", _RELUS[function])))
        return function(*args, **options)

    def _is_per_image(self, features: Tensor) -> bool:
        # In three dimensions, tokens may come before the batch.
        return features.requires_grad and features.ndim in (2, 4) and features.shape[0] == self.count

    def _soft(self, features: Tensor, move: Tensor, softening: Softening, inplace: bool) -> Tensor:
        # A function's network may be on another device than the images.
        slope = (softening.slope.to(move.device) / move).clamp_(max=torch.finfo(move.dtype).max).to(move.dtype)
        shifts = softening.shake and softening.shake.at(self.layer).normal(*features.shape[1:]).to(features)
        return _SoftRelu.apply(features, broadcast(slope, features), softening.tilt.to(move.device), shifts, inplace)


@lru_cache(maxsize=256)
def _sampled_units(shape: torch.Size, device: torch.device) -> tuple[slice | Tensor, ...]:
    """An index of the same scattered units in every image."""
    places = torch.arange(_SAMPLED_UNITS) * _LARGE_PRIME % math.prod(shape)
    indices = [(places // math.prod(shape[axis + 1 :]) % side).to(device) for axis, side in enumerate(shape)]
    return slice(None), *indices


class _SoftRelu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx, features: Tensor, slope: Tensor, tilt: Tensor, shifts: Tensor | None, inplace: bool
    ) -> Tensor:
        ctx.save_for_backward(features * slope, tilt, shifts)  # type: ignore[arg-type]
        if inplace:
            ctx.mark_dirty(features)
        return F.relu(features, inplace)

    @staticmethod
    def backward(ctx: FunctionCtx, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        scaled, tilt, shifts = ctx.saved_tensors  # type: ignore[attr-defined]
        # By arithmetic on the sign, which a CPU does several times faster than a comparison and a choice.
        gate = gradient.sign().mul_(tilt).add_(1).mul_(scaled)
        if shifts is not None:
            gate.addcmul_(gradient.sign().relu_(), shifts, value=_SHAKE)
        # Far out, a sigmoid gives denormal numbers, on which a CPU is slow.
        return gate.clamp_(min=-20).sigmoid_().mul_(gradient), None, None, None, None
