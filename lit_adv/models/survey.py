"""What one traced pass shows about a network: its layers, their share of the work, and what can be folded."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from lit_adv.models.residuals import graph_depths, residual_sums

#: The largest share of the work at which a waypoint ends.
LAST_WAYPOINT = 0.84


@dataclass
class Survey:
    #: For each layer that gives per-image features, in running order: the share of the work done at its start and end.
    spans: dict[str, tuple[float, float]]
    #: Convolutions whose output goes to one BatchNorm and nowhere else, with that BatchNorm.
    foldable: dict[str, str]
    has_residuals: bool
    has_average_pools: bool

    def depth(self, layers: Iterable[str]) -> float:
        """The share of the work that it takes to reach all the layers."""
        return max((self.spans[layer][1] for layer in layers), default=1.0)

    def waypoints(self) -> list[str]:
        """Up to three stages in running order: an early, a middle and a late one."""
        stages = [name for name in self.stages() if self.spans[name][1] <= LAST_WAYPOINT]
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


def first_tensor(output: Any) -> Any:
    """The tensor in a layer's or a model's output, be it bare, first in a tuple, or first in a mapping."""
    if isinstance(output, dict) and output:
        return output.get("logits", next(iter(output.values())))
    return output[0] if isinstance(output, tuple | list) and output else output


def survey(network: nn.Module, inputs: Tensor) -> Survey:
    work = 0
    starts: dict[str, int] = {}
    ends: dict[str, int] = {}
    calls: Counter[str] = Counter()
    convolutions: dict[Any, str] = {}
    norms: dict[str, Any] = {}

    def before(name: str, module: nn.Module, args: tuple[Any, ...]) -> None:
        starts.setdefault(name, work)
        calls[name] += 1
        if type(module) in (nn.BatchNorm2d, BatchNormAct2d) and module.running_mean is not None:
            norms[name] = args[0].grad_fn

    def after(name: str, module: nn.Module, _: object, output: Any) -> None:
        nonlocal work
        output = first_tensor(output)
        if not isinstance(output, Tensor) or output.ndim < 2:
            return
        if isinstance(module, nn.Conv2d | nn.Linear):
            work += output.numel() * module.weight[0].numel()
        if type(module) is nn.Conv2d:
            convolutions[output.grad_fn] = name
        if name and len(output) == len(inputs) and output.requires_grad:
            ends.setdefault(name, work)

    hooked = {name for name, module in network.named_modules() if module._forward_hooks or module._forward_pre_hooks}
    with ExitStack() as hooks, torch.enable_grad():
        for name, module in network.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(partial(before, name)))
                hooks.enter_context(module.register_forward_hook(partial(after, name)))
        depths = graph_depths([first_tensor(network(inputs.detach().requires_grad_().clone()))])

    uses = Counter(source for node in depths for source, _ in node.next_functions)
    pairs = [(convolutions[node], norm) for norm, node in norms.items() if node in convolutions and uses[node] == 1]
    return Survey(
        spans={name: (starts[name] / max(work, 1), end / max(work, 1)) for name, end in ends.items()},
        foldable=dict(pair for pair in pairs if all(calls[name] == 1 and name not in hooked for name in pair)),
        has_residuals=any(residual_sums(depths)),
        has_average_pools=any(node.name() == "AvgPool2DBackward0" for node in depths),
    )
