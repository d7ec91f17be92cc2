"""Rewrites that make a private copy of a network faster without changing its function."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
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


class FusedUpsample(nn.Module):
    """Nearest-neighbour doubling and a 3×3 convolution as one 4×4 transposed convolution, at 4/9 of the work."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        # Which of the three taps see an input pixel, for each of the four outputs that it reaches.
        taps = convolution.weight.new_tensor([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])
        self.weight = nn.Parameter((taps @ convolution.weight @ taps.T).transpose(0, 1).contiguous(), False)
        self.bias = convolution.bias

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.conv_transpose2d(features, self.weight, self.bias, stride=2, padding=1)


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
