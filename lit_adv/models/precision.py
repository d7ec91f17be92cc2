"""Which number format a pass runs in."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch import Tensor

from lit_adv.core.host import LOCK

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
    return torch.bfloat16 if images.is_cpu and _cpu_has_bf16() else torch.float32


def _cpu_has_bf16() -> bool:
    # The query is private to torch.
    return torch.backends.mkldnn.is_available() and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


@contextmanager
def neutral_modes(device: torch.device | None = None) -> Iterator[None]:
    """Leave the caller's inference mode and autocast. Gradients stay off until a pass asks for them."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type if device else "cpu", enabled=False):
        yield


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """As `neutral_modes`, and with fp32 meaning fp32: not the TF32 or bf16 that torch may be set to use for it."""
    backends = torch.backends
    of_gpu = (backends.cudnn.conv, backends.cuda.matmul)  # type: ignore[attr-defined]
    of_cpu = (backends.mkldnn.conv, backends.mkldnn.matmul)  # type: ignore[attr-defined]
    with LOCK, neutral_modes(device), ExitStack() as undo:
        for operation in of_gpu if device.type == "cuda" else of_cpu:
            if operation.fp32_precision not in ("ieee", "none"):
                undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
                operation.fp32_precision = "ieee"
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
