"""BatchNorm folded into the convolution before it."""

from collections.abc import Mapping
from typing import cast

from timm.layers import BatchNormAct2d
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


def fold_batch_norms(network: nn.Module, pairs: Mapping[str, str]) -> None:
    """In a replica. The layers themselves change, so every alias of them changes too."""
    for convolution_name, norm_name in pairs.items():
        convolution = cast(nn.Conv2d, network.get_submodule(convolution_name))
        norm = cast(nn.BatchNorm2d, network.get_submodule(norm_name))
        assert norm.running_mean is not None and norm.running_var is not None
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight, convolution.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        vars(norm)["forward"] = norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity()
