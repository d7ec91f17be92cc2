"""Linear layers and convolutions on a CPU, each through the library that is faster there.

MKL, which torch uses for matrix products, leaves AMD's AVX-512 unused, so oneDNN is up to twice as fast with it.
With AVX2 alone MKL is the faster, and wide convolutions gain from running as its products.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_input

from lit_adv.models.prepacked import Prepacked
from lit_adv.models.winograd import Winograd

# Below these, moving the features costs more than the products save.
_WINOGRAD_CHANNELS = 96
_POINTWISE_WEIGHTS = 2**18
_PREPACKED_WEIGHTS = 2**12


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

    def adjoint(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        return (gradient.movedim(1, 3).contiguous() @ self.weight).movedim(3, 1)


Kernel = Pointwise | Winograd | Prepacked


class ProductConv2d(nn.Conv2d):
    kernel: Kernel

    def forward(self, features: Tensor) -> Tensor:
        usual = features.ndim == 4 and features.dtype == self.weight.dtype
        return _Convolve.apply(features, self) if usual else super().forward(features)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, layer: ProductConv2d) -> Tensor:
        ctx.layer, ctx.shape = layer, features.shape
        # Autograd refuses an in-place activation on a view that was made here.
        return layer.kernel.forward(features).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        layer = ctx.layer
        if torch.is_grad_enabled():  # a second derivative will follow, which the kernels lack
            return conv2d_input(ctx.shape, layer.weight, gradient, layer.stride, layer.padding), None
        return layer.kernel.adjoint(gradient, ctx.shape), None


def use_product_convolutions(network: nn.Module) -> None:
    """For a channels-last network that is on its device and in its format."""
    for module in network.modules():
        # A hook may change the weight before each call, as pruning does.
        if type(module) is nn.Conv2d and not module._forward_pre_hooks and (kernel := _kernel(module)):
            module.__class__, module.kernel = ProductConv2d, kernel  # type: ignore[assignment]


def _kernel(convolution: Any) -> Kernel | None:
    weight, padding = convolution.weight, convolution.padding
    plain = (convolution.dilation, convolution.groups, convolution.padding_mode) == ((1, 1), 1, "zeros")
    if not (plain and weight.is_cpu) or isinstance(padding, str):
        return None
    if has_vectors("AVX512") and weight.dtype in (torch.float32, torch.bfloat16):
        repays = weight.numel() >= _PREPACKED_WEIGHTS and max(convolution.stride) <= 2
        return Prepacked(weight, convolution.bias, padding, convolution.stride) if repays else None
    if not (has_vectors("AVX2") and convolution.stride == (1, 1) and weight.element_size() >= 4):
        return None
    if weight.shape[2:] == (1, 1) and padding == (0, 0) and weight.numel() >= _POINTWISE_WEIGHTS:
        return Pointwise(weight, convolution.bias)
    if weight.shape[2:] == (3, 3) and set(padding) <= {0, 1} and min(weight.shape[:2]) >= _WINOGRAD_CHANNELS:
        return Winograd(weight, convolution.bias, padding)
    return None
