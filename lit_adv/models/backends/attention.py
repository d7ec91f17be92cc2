"""Attention as plain matrix products, where those beat the fused kernel."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

# The products keep a tokens × tokens matrix per head, which the fused kernel does not.
_MOST_TOKENS = 1024


def attention_weights(query: Tensor, key: Tensor, scale: object) -> Tensor:
    factor = scale if isinstance(scale, int | float) else query.shape[-1] ** -0.5
    return ((query.contiguous() * factor) @ key.contiguous().mT).softmax(-1)


def is_plain_attention(function: object, args: tuple[Tensor, ...], options: dict[str, object]) -> bool:
    """Whether a call is attention without a mask, dropout or shared heads, over few enough tokens."""
    extras = [value for name, value in options.items() if name != "scale"]
    return (
        function is F.scaled_dot_product_attention
        and len(args) == 3
        and not any(isinstance(value, Tensor) or value for value in extras)
        and args[1].shape[-2] <= _MOST_TOKENS
    )


def is_softmax_of_rows(function: object, args: tuple[Tensor, ...], options: dict[str, object]) -> bool:
    if function not in (F.softmax, torch.softmax, Tensor.softmax) or not args:
        return False
    return (args[1] if len(args) > 1 else options.get("dim")) in (-1, args[0].ndim - 1)


class MatrixAttention(TorchFunctionMode):
    """For bf16 on a CPU, where the fused kernel's forward and backward pass take nearly three times as long."""

    def __torch_function__(
        self,
        function: Callable[..., Tensor],
        types: object,
        args: tuple[Tensor, ...] = (),
        options: dict[str, object] | None = None,
    ) -> Tensor:
        options = options or {}
        if is_plain_attention(function, args, options) and args[0].dtype == torch.bfloat16:
            query, key, value = args
            return attention_weights(query, key, options.get("scale")) @ value.contiguous()
        return function(*args, **options)
