"""Changes to a gradient pass that make its gradient less particular to the surrogate."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction, FunctionCtx
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lit_adv.core.ahead import constant
from lit_adv.models.backends.attention import attention_weights, is_plain_attention, is_softmax_of_rows
from lit_adv.models.modules import Network
from lit_adv.models.taps import layer_of


@dataclass(frozen=True)
class Shaping:
    """The defaults give the true gradient. None of the settings changes the forward pass.

    Args:
        branch_gain: Scales each residual branch's gradient.
        softness: ReLUs pass gradient by a sigmoid this wide, in units of their mean input magnitude.
        blur: How much of a 3×3 mean the gradient gets at three stages of a convolutional network.
        fixed_attention: No gradient passes through the attention weights.
    """

    branch_gain: float = 1.0
    softness: float = 0.0
    blur: float = 0.0
    fixed_attention: bool = False

    @contextmanager
    def applied(self, network: Network, inputs: Tensor, stages: Sequence[str]) -> Iterator[None]:
        """Prepare the backward pass of the forward pass that runs inside."""
        if not inputs.requires_grad or not (self.softness or self.blur or self.fixed_attention):
            yield
            return
        mode = _Rerouted(self.fixed_attention)

        def leave_stage(_module: nn.Module, _args: object, output: object) -> None:
            # Only from the first stage on: the wide maps before it would cost time and gain nothing.
            mode.softness = self.softness
            if self.blur and isinstance(output, Tensor) and output.requires_grad and _is_map(output, inputs):
                output.register_hook(partial(_blurred, self.blur))

        with ExitStack() as hooks, mode:
            for stage in stages:
                hooks.enter_context(layer_of(network, stage).register_forward_hook(leave_stage))
            yield


def _is_map(output: Tensor, inputs: Tensor) -> bool:
    """Whether the output's last two dimensions are the image's, which rules out tokens and Swin's layout."""
    if output.ndim != 4 or min(output.shape[2:]) < 3:
        return False
    return abs(output.shape[2] * inputs.shape[3] / inputs.shape[2] - output.shape[3]) <= 2


def _blurred(share: float, gradient: Tensor) -> Tensor:
    return gradient.lerp(F.avg_pool2d(gradient, 3, stride=1, padding=1), share)


class _Rerouted(TorchFunctionMode):
    def __init__(self, fixed_attention: bool) -> None:
        super().__init__()
        self.fixed_attention = fixed_attention
        self.softness = 0.0

    def __torch_function__(
        self,
        function: Callable[..., Tensor],
        types: object,
        args: tuple[Tensor, ...] = (),
        options: dict[str, object] | None = None,
    ) -> Tensor:
        options = options or {}
        if self.softness and function is F.relu and args[0].ndim == 4 and args[0].requires_grad:
            return _SoftRelu.apply(args[0], self.softness, options.get("inplace", False))
        if self.fixed_attention and is_plain_attention(function, args, options):
            query, key, value = args
            return attention_weights(query.detach(), key.detach(), options.get("scale")) @ value.contiguous()
        if self.fixed_attention and function is F.scaled_dot_product_attention and len(args) > 2:
            args = (args[0].detach(), args[1].detach(), *args[2:])
        if self.fixed_attention and is_softmax_of_rows(function, args, options) and _is_square_by_head(args[0]):
            args = (args[0].detach(), *args[1:])
        return function(*args, **options)


def _is_square_by_head(scores: Tensor) -> bool:
    """As in attention that is written out, and unlike a softmax over the classes."""
    return scores.ndim > 3 and scores.shape[-1] == scores.shape[-2] > 1


class _SoftRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, features: Tensor, softness: float, inplace: bool) -> Tensor:
        sample = features[..., ::3, ::3]
        if features.is_cpu:
            size = sample.abs().mean((1, 2, 3), keepdim=True)
            scaled = features * (softness * size).clamp(min=1e-4).reciprocal()
        else:  # the same in half the launches, by operators that are slow on a CPU
            tiny = constant(torch.finfo(features.dtype).tiny, features.device, features.dtype)
            size = sample.hypot(tiny).mean((1, 2, 3), keepdim=True)
            scaled = torch.addcdiv(tiny, features, size, value=1 / softness)
        ctx.save_for_backward(scaled.sigmoid_())
        if inplace:
            ctx.mark_dirty(features)
        return F.relu(features, inplace)

    @staticmethod
    def backward(ctx: BackwardCFunction, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.saved_tensors[0], None, None
