"""Reading, and optionally replacing, the outputs of a network's layers during one pass."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lit_adv.models.survey import first_tensor

#: Given a tap's number and its features, the features that the rest of the network gets instead.
Edit = Callable[[int, Tensor], Tensor]


class _Reached(Exception):
    """Every tapped layer has run."""


def run_tapped(
    network: nn.Module, inputs: Tensor, layers: Sequence[str], dtype: torch.dtype, head: bool, edit: Edit | None = None
) -> tuple[Any, list[Tensor]]:
    """The network's output, and the layers' features in `dtype`. Without `head` the pass stops at the last layer."""
    found: dict[int, Tensor] = {}

    def tap(index: int, _module: nn.Module, _args: object, output: Any) -> Any:
        if index in found:
            return None
        # A copy, because a later in-place activation would overwrite the original.
        found[index] = first_tensor(output).to(dtype, copy=True)
        if not head and len(found) == len(layers):
            raise _Reached
        if edit is None:
            return None
        edited = edit(index, found[index]).to(inputs.dtype, copy=True)
        return edited if isinstance(output, Tensor) else (edited, *output[1:])

    output = None
    with ExitStack() as hooks, suppress(_Reached):
        for index, layer in enumerate(layers):
            hooks.enter_context(network.get_submodule(layer).register_forward_hook(partial(tap, index)))
        output = network(inputs)
    return output, [found[index] for index in range(len(layers))]
