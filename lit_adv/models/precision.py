"""Which number format a pass runs in."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor

Precision = Literal["auto", "fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def gradient_dtype(precision: Precision, images: Tensor) -> torch.dtype:
    """The format for gradient passes. `auto` takes 16 bits only where the hardware computes in them."""
    if images.dtype == torch.float64 and precision in ("auto", "fp32"):
        return torch.float64
    if precision != "auto":
        return DTYPES[precision]
    if images.is_cuda:
        generation = torch.cuda.get_device_capability(images.device)[0]
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else torch.float32
    native = images.is_cpu and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@contextmanager
def plain_torch(device: torch.device | None = None) -> Iterator[None]:
    """Leave the caller's inference mode and autocast. Gradients stay off until a pass asks for them."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type if device else "cpu", enabled=False):
        yield


@contextmanager
def exact(device: torch.device) -> Iterator[None]:
    """For scoring: as `plain_torch`, and without the TF32 that cuDNN's convolutions use by default."""
    with plain_torch(device), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


class GradientScale:
    """Keeps each image's gradient within fp16's range, from a network's outputs back to its input."""

    PEAK = 16.0

    def __init__(self, dtype: torch.dtype) -> None:
        self.needed = dtype == torch.float16
        self.factor: Tensor | None = None

    def enter(self, inputs: Tensor) -> Tensor:
        if self.needed and inputs.requires_grad:
            inputs = inputs.view_as(inputs)
            inputs.register_hook(lambda gradient: gradient / self.over(gradient))
        return inputs

    def leave(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return list(_Magnify.apply(self, *outputs) if self.needed else outputs)

    def over(self, gradient: Tensor) -> Tensor | float:
        return 1.0 if self.factor is None else self.factor.view(-1, *[1] * (gradient.ndim - 1))


class _Magnify(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scale: GradientScale, *outputs: Tensor) -> tuple[Tensor, ...]:
        ctx.scale = scale
        return tuple(output.clone() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        peak = torch.stack([gradient.abs().flatten(1).amax(1) for gradient in gradients]).amax(0)
        ctx.scale.factor = GradientScale.PEAK / peak.clamp(min=1e-30)
        return None, *(gradient * ctx.scale.over(gradient) for gradient in gradients)
