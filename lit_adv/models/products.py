"""Linear layers and convolutions in fp32 on a CPU, each through the library that is faster there.

MKL, which torch uses for matrix products, leaves AMD's AVX-512 unused, so oneDNN is up to twice as fast with it.
With AVX2 alone MKL is the faster, and wide convolutions gain from running as its products.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_adv.models.winograd import Winograd

# Below these, moving the features costs more than the products save.
_WINOGRAD_CHANNELS = 96
_POINTWISE_WEIGHTS = 2**18


def has_vectors(kind: str) -> bool:
    """Whether this is an x86 CPU whose widest vectors are of this kind."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == kind


class OneDnnLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.is_cpu and inputs.dtype == torch.float32 and inputs.ndim > 2:
            return _FrozenLinear.apply(inputs, self.weight, self.bias)
        return super().forward(inputs)


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _FrozenLinear.apply(gradient, ctx.weight.T, None), None, None


def use_onednn_linears(network: nn.Module) -> None:
    for module in network.modules() if has_vectors("AVX512") else ():
        if type(module) is nn.Linear:
            module.__class__ = OneDnnLinear


class Pointwise:
    """A 1×1 convolution and its adjoint, without the reordering of the weights that oneDNN does at every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias = weight.flatten(1), bias

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features.movedim(1, 3).contiguous(), self.weight, self.bias).movedim(3, 1)

    def adjoint(self, gradient: Tensor) -> Tensor:
        return (gradient.movedim(1, 3).contiguous() @ self.weight).movedim(3, 1)


class ProductConv2d(nn.Conv2d):
    kernel: Pointwise | Winograd

    def forward(self, features: Tensor) -> Tensor:
        return _Convolve.apply(features, self.kernel) if features.ndim == 4 else super().forward(features)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, kernel: Pointwise | Winograd) -> Tensor:
        ctx.kernel = kernel
        # Autograd refuses an in-place activation on a view that was made here.
        return kernel.forward(features).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.kernel.adjoint(gradient), None


def use_product_convolutions(network: nn.Module) -> None:
    """For a channels-last network that is on its device and in its format."""
    for module in network.modules() if has_vectors("AVX2") else ():
        # A hook may change the weight before each call, as pruning does.
        if type(module) is nn.Conv2d and not module._forward_pre_hooks and (kernel := _kernel(module)):
            module.__class__, module.kernel = ProductConv2d, kernel  # type: ignore[assignment]


def _kernel(convolution: Any) -> Pointwise | Winograd | None:
    weight, padding = convolution.weight, convolution.padding
    plain = (convolution.stride, convolution.dilation, convolution.groups) == ((1, 1), (1, 1), 1)
    if not (plain and convolution.padding_mode == "zeros" and weight.is_cpu and weight.element_size() >= 4):
        return None
    if weight.shape[2:] == (1, 1) and padding == (0, 0) and weight.numel() >= _POINTWISE_WEIGHTS:
        return Pointwise(weight, convolution.bias)
    if weight.shape[2:] == (3, 3) and set(padding) <= {0, 1} and min(weight.shape[:2]) >= _WINOGRAD_CHANNELS:
        return Winograd(weight, convolution.bias, padding)
    return None
