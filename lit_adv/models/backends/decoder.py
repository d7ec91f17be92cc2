"""Rewrites that make a private copy of a VAE's decoder faster and leaner without changing its function."""

from collections.abc import Callable
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction, FunctionCtx
from torch.nn import functional as F

from lit_adv.models.backends.check import matches, trace
from lit_adv.models.backends.cpu import FastConv2d, use_fast_convolutions
from lit_adv.models.backends.prepacked import Prepacked
from lit_adv.models.backends.small_winograd import SmallWinograd
from lit_adv.models.modules import replica

# Below this, Winograd's sums cost more than its products save.
_WINOGRAD_CHANNELS = 256


def prepare_decoder(decoder: nn.Module, probe: Tensor, dtype: torch.dtype) -> nn.Module:
    """The rewritten decoder if it matches the original on the latents `probe`, and otherwise a plain copy."""
    expected = trace(lambda latent: [decoder(latent)], probe, backward=True)
    fast = rewritten_decoder(decoder, probe.device, dtype)
    coarsest = min(dtype, probe.dtype, key=lambda each: each.itemsize)
    agrees = matches(lambda latent: [fast(latent.to(dtype)).to(latent)], probe, expected, coarsest)
    return fast if agrees else replica(decoder).to(dtype)


def rewritten_decoder(original: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    decoder = replica(original).to(torch.promote_types(dtype, torch.float32))
    for name, layer in list(decoder.named_modules()):
        if type(layer).__name__ == "Upsample2D" and isinstance(convolution := getattr(layer, "conv", None), nn.Conv2d):
            decoder.set_submodule(name, FusedUpsample(convolution))
    decoder.to(device, dtype)
    # Channels-last is measured to pay on a CPU only.
    if device.type == "cpu":
        for name, norm in list(decoder.named_modules()):
            if isinstance(norm, nn.GroupNorm):
                decoder.set_submodule(name, FrozenGroupNorm(norm))
        use_fast_convolutions(decoder.to(memory_format=torch.channels_last))  # type: ignore[call-overload]
        for layer in decoder.modules():
            if isinstance(layer, FastConv2d) and isinstance(layer.kernel, Prepacked) and _is_wide(layer):
                layer.kernel = SmallWinograd(layer.weight, layer.bias)  # type: ignore[assignment]
    for name, layer in list(decoder.named_modules()):
        if type(layer) in (nn.Conv2d, FusedUpsample):
            decoder.set_submodule(name, Forgetful(layer))
    return decoder


def _is_wide(layer: nn.Conv2d) -> bool:
    usual = (layer.kernel_size, layer.stride, layer.padding) == ((3, 3), (1, 1), (1, 1))
    return usual and min(layer.in_channels, layer.out_channels) >= _WINOGRAD_CHANNELS


class Forgetful(nn.Module):
    """A frozen linear map whose input is not kept: autograd would keep it, and read only its shape."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, features: Tensor) -> Tensor:
        with torch.autograd.graph.saved_tensors_hooks(_stand_in, lambda make: make()):
            return self.layer(features)


def _stand_in(saved: Tensor) -> Callable[[], Tensor]:
    if not saved.requires_grad:
        return lambda: saved
    return partial(torch.empty_strided, saved.shape, saved.stride(), dtype=saved.dtype, device=saved.device)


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
    def forward(ctx: FunctionCtx, features: Tensor, norm: nn.GroupNorm) -> Tensor:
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
    def backward(ctx: BackwardCFunction, gradient: Tensor) -> tuple[Tensor, None]:
        features, weight, mean, inverse_std = cast(tuple[Tensor, ...], ctx.saved_tensors)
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
