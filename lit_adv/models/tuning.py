"""Rewrites that make a private copy of a network faster without changing its function."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval


def frozen_copy(network: nn.Module) -> nn.Module:
    """A copy in evaluation mode, without gradients, and in at least 32 bits."""
    network = copy.deepcopy(network).eval()
    for parameter in network.parameters():
        parameter.requires_grad_(False).grad = None
    return network if weight_dtype(network) == torch.float64 else network.float()


def weight_dtype(network: nn.Module) -> torch.dtype:
    return next((weight.dtype for weight in network.parameters()), torch.float32)


def fold_batch_norms(network: nn.Module, pairs: Mapping[str, str]) -> None:
    for convolution, norm_name in pairs.items():
        norm: Any = network.get_submodule(norm_name)
        unfused: Any = network.get_submodule(convolution)
        network.set_submodule(convolution, fuse_conv_bn_eval(unfused, norm))
        network.set_submodule(norm_name, nn.Sequential(norm.act) if isinstance(norm, BatchNormAct2d) else nn.Identity())


class OneDnnLinear(nn.Linear):
    """Runs through oneDNN in fp32 on a CPU, where torch would use MKL, which runs at half the speed on AMD's."""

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
    for module in network.modules():
        if type(module) is nn.Linear and torch.backends.mkldnn.is_available():
            module.__class__ = OneDnnLinear


class PackedStem(nn.Module):
    """A stride-2 convolution of RGB as a stride-1 one of 2×2 packed pixels, whose 12 channels fill a CPU's vectors."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.kernel, self.margin = convolution.kernel_size[0], int(convolution.padding[0])
        even = F.pad(convolution.weight, (0, self.kernel % 2) * 2)
        self.weight, self.bias = nn.Parameter(F.pixel_unshuffle(even, 2), False), convolution.bias

    def forward(self, images: Tensor) -> Tensor:
        padding = []
        for side in images.shape[:1:-1]:
            outputs = (side + 2 * self.margin - self.kernel) // 2 + 1
            padding += [self.margin, 2 * (outputs + self.weight.shape[-1] - 1) - side - self.margin]
        return F.conv2d(F.pixel_unshuffle(F.pad(images, padding), 2), self.weight, self.bias)


def pack_stems(network: nn.Module, names: Iterable[str]) -> None:
    for name in names:
        stem: Any = network.get_submodule(name)
        plain = (stem.in_channels, stem.groups, stem.stride, stem.dilation) == (3, 1, (2, 2), (1, 1))
        if plain and stem.padding_mode == "zeros" and len(set(stem.kernel_size)) == len(set(stem.padding)) == 1:
            network.set_submodule(name, PackedStem(stem))


class FusedUpsample(nn.Module):
    """Nearest-neighbour doubling and a 3×3 convolution as one 4×4 transposed convolution, at 4/9 of the work."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        # Which of the three taps see an input pixel, for each of the four outputs that it reaches.
        taps = convolution.weight.new_tensor([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])
        self.weight = nn.Parameter((taps @ convolution.weight @ taps.T).transpose(0, 1).contiguous(), False)
        self.bias = convolution.bias

    def forward(self, features: Tensor) -> Tensor:
        return F.conv_transpose2d(features, self.weight, self.bias, stride=2, padding=1)


class FrozenGroupNorm(nn.Module):
    """A GroupNorm whose backward pass suits channels-last features, where torch's own is several times slower."""

    def __init__(self, norm: nn.GroupNorm) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, features: Tensor) -> Tensor:
        return _GroupNorm.apply(features, self.norm) if features.ndim == 4 else self.norm(features)


class _GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, norm: nn.GroupNorm) -> Tensor:
        features = features.contiguous(memory_format=torch.channels_last)
        count, channels, height, width = features.shape
        # Wide parameters make torch return its statistics wide too.
        weight, bias = (value.to(torch.promote_types(value.dtype, torch.float32)) for value in (norm.weight, norm.bias))
        output, mean, inverse_std = torch.native_group_norm(
            features, weight, bias, count, channels, height * width, norm.num_groups, norm.eps
        )
        ctx.save_for_backward(features, weight, mean[..., None], inverse_std[..., None])
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        features, weight, mean, inverse_std = ctx.saved_tensors
        groups = mean.shape[1]

        def group_mean(values: Tensor) -> Tensor:
            # A product with ones adds up the pixels far faster than `sum` does in this layout.
            pixels = values.flatten(2).mT
            per_channel = (pixels.new_ones(len(pixels), 1, pixels.shape[1]) @ pixels)[:, 0] * weight / pixels.shape[1]
            return per_channel.unflatten(1, (groups, -1)).mean(2, keepdim=True)

        def per_channel(values: Tensor) -> Tensor:
            return values.expand(-1, -1, len(weight) // groups).flatten(1)[..., None, None].to(features.dtype)

        plain = group_mean(gradient)
        slope = -(inverse_std**3) * (group_mean(gradient * features) - mean * plain)
        result = (features * per_channel(slope)).add_(per_channel(-slope * mean - inverse_std * plain))
        return result.addcmul_(gradient, per_channel(inverse_std * weight.view(groups, -1))), None
