"""What one traced pass shows about a network: its layers, their share of the work, and what can be folded."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.autograd.graph import Node

from lit_adv.models.backends.plain import Backend
from lit_adv.models.graph import graph_depths, residual_sums
from lit_adv.models.taps import first_tensor

#: The largest share of the work at which one of the spaced stages ends.
LAST_STAGE_DEPTH = 0.84


@dataclass
class Anatomy:
    #: For each layer that gives per-image features, in running order: the share of the work done at its start and end.
    spans: dict[str, tuple[float, float]]
    #: Convolutions whose output goes to one BatchNorm and nowhere else, with that BatchNorm.
    foldable: dict[str, str]
    has_residuals: bool
    #: A guess from the layers' names, which decides only how fast a pass runs.
    has_attention: bool
    #: Whether a linear layer runs on each token or position.
    has_token_linears: bool

    def depth(self, layers: Iterable[str]) -> float:
        """The share of the work that it takes to reach all the layers."""
        return max((self.spans[layer][1] for layer in layers), default=1.0)

    def spaced_stages(self) -> list[str]:
        """Up to three stages in running order: an early, a middle and a late one."""
        stages = [name for name in self.stages() if self.spans[name][1] <= LAST_STAGE_DEPTH]
        shares = (0.2, 0.45, 0.8) if stages else ()
        return list(dict.fromkeys(min(stages, key=lambda name: abs(self.spans[name][1] - share)) for share in shares))

    def middle_layer(self) -> str:
        """The outermost block that ends near 60% of the work."""
        blocks = [name for name, (start, end) in self.spans.items() if end > start] or list(self.spans)
        return min(blocks, key=lambda name: abs(self.spans[name][1] - 0.6) + 0.1 * name.count("."))

    def stages(self) -> list[str]:
        """The outermost layers that do some work, but no more than half of it."""
        small = [name for name, (start, end) in self.spans.items() if 0 < end - start <= 0.5]
        return [name for name in small if not any(name.startswith(f"{outer}.") for outer in small)] or list(self.spans)


def trace_anatomy(backend: Backend, inputs: Tensor) -> Anatomy:
    work, token_linears = 0, False
    starts: dict[str, int] = {}
    ends: dict[str, int] = {}
    calls: Counter[str] = Counter()
    convolutions: dict[Node | None, str] = {}
    norms: dict[str, Node | None] = {}

    def before(name: str, module: nn.Module, args: tuple[Tensor, ...]) -> None:
        starts.setdefault(name, work)
        calls[name] += 1
        if type(module) in (nn.BatchNorm2d, BatchNormAct2d) and module.running_mean is not None and args:
            norms[name] = args[0].grad_fn

    def after(name: str, module: nn.Module, _: object, returned: object) -> None:
        nonlocal work, token_linears
        output = first_tensor(returned)
        if output is None or output.ndim < 2:
            return
        if isinstance(module, nn.Conv2d | nn.Linear):
            work += output.numel() * module.weight[0].numel()
        token_linears |= isinstance(module, nn.Linear) and output.ndim > 2
        if type(module) is nn.Conv2d and output.grad_fn:
            convolutions[output.grad_fn] = name
        if name and len(output) == len(inputs) and output.requires_grad:
            ends.setdefault(name, work)

    layers = dict(backend.network.named_modules()) if isinstance(backend.network, nn.Module) else {}
    altered = {name for name, layer in layers.items() if _is_altered(layer)}
    with ExitStack() as hooks, torch.enable_grad():
        for name, layer in layers.items():
            if not isinstance(layer, torch.jit.ScriptModule):
                hooks.enter_context(layer.register_forward_pre_hook(partial(before, name)))
                hooks.enter_context(layer.register_forward_hook(partial(after, name)))
        depths = graph_depths(backend.run(inputs.detach().requires_grad_().clone()))

    uses = Counter(source for node in depths for source, _ in node.next_functions)
    pairs = [(convolutions[node], norm) for norm, node in norms.items() if node in convolutions and uses[node] == 1]
    return Anatomy(
        spans={name: (starts[name] / max(work, 1), end / max(work, 1)) for name, end in ends.items()},
        foldable=dict(pair for pair in pairs if all(calls[name] == 1 and name not in altered for name in pair)),
        has_residuals=any(residual_sums(depths)),
        has_attention=any("attention" in type(layer).__name__.lower() for layer in layers.values()),
        has_token_linears=token_linears,
    )


def _is_altered(layer: nn.Module) -> bool:
    hooks = (layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks)
    return any(hooks) or "forward" in vars(layer)
