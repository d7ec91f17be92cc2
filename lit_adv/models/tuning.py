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
