"""A backward rule that sees past a ReLU's corner. The forward pass is the model's own."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_RELUS = {F.relu: False, torch.relu: False, Tensor.relu: False, torch.relu_: True, Tensor.relu_: True}


class SoftRelus(TorchFunctionMode):
    """ReLUs pass gradient by a sigmoid, whose width is `softness` times their mean input magnitude in that image."""

    def __init__(self, softness: Tensor) -> None:
        super().__init__()
        self.softness = softness

    def __torch_function__(
        self,
        function: Callable[..., Tensor],
        types: object,
        args: tuple[Tensor, ...] = (),
        options: dict[str, object] | None = None,
    ) -> Tensor:
        options = options or {}
        if function in _RELUS and args and args[0].requires_grad:
            return _SoftRelu.apply(args[0], self.softness, options.get("inplace", _RELUS[function]))
        return function(*args, **options)


class _SoftRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, features: Tensor, softness: Tensor, inplace: bool) -> Tensor:
        # Tokens may come before the batch, so each has a width of its own.
        gate = features.abs()
        width = softness * gate.mean((1, 2, 3) if features.ndim == 4 else -1, keepdim=True).float()
        sharpness = width.reciprocal().clamp(max=torch.finfo(features.dtype).max).to(features.dtype)
        ctx.save_for_backward(torch.mul(features, sharpness, out=gate).sigmoid_())
        if inplace:
            ctx.mark_dirty(features)
        return F.relu(features, inplace)

    @staticmethod
    def backward(ctx: FunctionCtx, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return gradient * ctx.saved_tensors[0], None, None  # type: ignore[attr-defined]
