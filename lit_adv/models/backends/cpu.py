"""Linear layers and convolutions on a CPU, each through the library that is faster there.

MKL, which torch uses for matrix products, leaves AMD's AVX-512 unused, so oneDNN is up to twice as fast with it.
With AVX2 alone MKL is the faster, and wide convolutions gain from running as its products.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_input
from torch.overrides import TorchFunctionMode

from lit_adv.models.backends.prepacked import Prepacked
from lit_adv.models.backends.winograd import Winograd

# Below these, moving the features costs more than the products save.
_WINOGRAD_CHANNELS = 96
_PREPACKED_WEIGHTS = 2**12


def has_vectors(kind: str) -> bool:
    """Whether this is an x86 CPU whose widest vectors are of this kind."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == kind


@cache
def has_onednn_operators() -> bool:
    """They are private to torch, so any release may drop or change them."""
    features, weight = torch.arange(32.0).view(1, 2, 4, 4), torch.arange(8.0).view(2, 2, 2, 1)
    try:
        kernel, expected = Prepacked(weight, None, (0, 0), (1, 1)), F.conv2d(features, weight)
        return (
            torch.equal(kernel.forward(features), expected)
            and torch.equal(kernel.adjoint(expected, features.shape), F.conv_transpose2d(expected, weight))
            and torch.equal(_FrozenLinear.apply(features, features[0, 0], None), features @ features[0, 0].T)
        )
    except (AttributeError, RuntimeError, TypeError):
        return False


def uses_onednn() -> bool:
    return has_vectors("AVX512") and has_onednn_operators()


def images_in_cpu_pass(images: Tensor, dtype: torch.dtype) -> int:
    """Beyond so many, a ResNet's widest features come as fresh pages at every pass, which is slow."""
    return max(1, 32 * 224**2 // (dtype.itemsize * images[0, 0].numel()))


class OneDnnLinears(TorchFunctionMode):
    """For frozen linear layers over many tokens in fp32."""

    def __torch_function__(
        self,
        function: Callable[..., Tensor],
        types: object,
        args: tuple[Tensor, ...] = (),
        options: dict[str, object] | None = None,
    ) -> Tensor:
        if function is F.linear and len(args) == 3 and args[0].ndim > 2 and args[0].dtype == torch.float32:
            inputs, weight, bias = args
            if weight.ndim == 2 and not weight.requires_grad and (bias is None or not bias.requires_grad):
                return _FrozenLinear.apply(inputs, weight, bias)
        return function(*args, **options or {})


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _FrozenLinear.apply(gradient, ctx.weight.T, None), None, None


class FastConv2d(nn.Conv2d):
    kernel: Winograd | Prepacked

    def forward(self, features: Tensor) -> Tensor:
        usual = features.ndim == 4 and features.dtype == self.weight.dtype
        return _Convolve.apply(features, self) if usual else super().forward(features)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, layer: FastConv2d) -> Tensor:
        ctx.layer, ctx.shape = layer, features.shape
        # Autograd refuses an in-place activation on a view that was made here.
        return layer.kernel.forward(features).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        layer = ctx.layer
        if torch.is_grad_enabled():  # a second derivative will follow, which the kernels lack
            return conv2d_input(ctx.shape, layer.weight, gradient, layer.stride, layer.padding), None
        return layer.kernel.adjoint(gradient, ctx.shape), None


def use_fast_convolutions(network: nn.Module) -> None:
    """For a channels-last replica that is on its device and in its format."""
    for module in network.modules():
        # A hook may change the weight before each call, as pruning does.
        if type(module) is nn.Conv2d and not module._forward_pre_hooks and (kernel := _kernel(module)):
            module.__class__, module.kernel = FastConv2d, kernel  # type: ignore[assignment]


def _kernel(convolution: nn.Conv2d) -> Winograd | Prepacked | None:
    weight, padding = convolution.weight, convolution.padding
    plain = (convolution.dilation, convolution.groups, convolution.padding_mode) == ((1, 1), 1, "zeros")
    if not (plain and weight.is_cpu) or isinstance(padding, str):
        return None
    if uses_onednn() and weight.dtype in (torch.float32, torch.bfloat16):
        repays = weight.numel() >= _PREPACKED_WEIGHTS and max(convolution.stride) <= 2
        return Prepacked(weight, convolution.bias, padding, convolution.stride) if repays else None
    wide = weight.shape[2:] == (3, 3) and min(weight.shape[:2]) >= _WINOGRAD_CHANNELS and weight.element_size() >= 4
    if has_vectors("AVX2") and wide and convolution.stride == (1, 1) and set(padding) <= {0, 1}:
        return Winograd(weight, convolution.bias, padding)
    return None
