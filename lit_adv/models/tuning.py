"""Rewrites that make a private copy of a network faster without changing its function."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from lit_adv.models.survey import first_tensor


def frozen_copy(network: nn.Module) -> nn.Module:
    """A copy in evaluation mode, without gradients, and in at least 32 bits."""
    network = copy.deepcopy(network).eval()
    for parameter in network.parameters():
        parameter.requires_grad_(False).grad = None
    return network if weight_dtype(network) == torch.float64 else network.float()


def weight_dtype(network: nn.Module) -> torch.dtype:
    return next((weight.dtype for weight in network.parameters()), torch.float32)


def images_in_cpu_pass(images: Tensor, dtype: torch.dtype) -> int:
    """Beyond so many, a ResNet's widest features come as fresh pages at every pass, which is slow."""
    return max(1, 32 * 224**2 // (dtype.itemsize * images[0, 0].numel()))


def scoring_layout(network: nn.Module, inputs: Tensor) -> torch.memory_format:
    """Channels-last, if the network takes such inputs and gives the same outputs for them."""
    probe = torch.rand(inputs[:1].shape, dtype=inputs.dtype, generator=torch.Generator().manual_seed(0))
    try:
        found = first_tensor(network(probe[[0, 0]].contiguous(memory_format=torch.channels_last)))
        expected = first_tensor(network(probe))
        same = (found - expected).abs().max() <= 1e-4 * expected.abs().max()
    # A user's own forward may refuse the layout with any error. A real fault is met again in the plain layout.
    except Exception:
        same = False
    return torch.channels_last if same else torch.contiguous_format


def fold_batch_norms(network: nn.Module, pairs: Mapping[str, str]) -> None:
    for convolution, norm_name in pairs.items():
        norm: Any = network.get_submodule(norm_name)
        unfused: Any = network.get_submodule(convolution)
        network.set_submodule(convolution, fuse_conv_bn_eval(unfused, norm))
        network.set_submodule(norm_name, nn.Sequential(norm.act) if isinstance(norm, BatchNormAct2d) else nn.Identity())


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
