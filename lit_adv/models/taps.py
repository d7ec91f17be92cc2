"""Reading, and optionally replacing, the outputs of a network's layers during one pass."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import torch
from torch import Tensor, nn

from lit_adv.core.errors import RunError
from lit_adv.models.modules import Network

#: Given a tap's number and its features, the features that the rest of the network gets instead.
Edit = Callable[[int, Tensor], Tensor]


class _Reached(BaseException):
    """Every tapped layer has run. It is no `Exception`, so that nothing on the way takes it for a failure."""


def layer_of(network: Network, name: str) -> nn.Module:
    assert isinstance(network, nn.Module), "only a module has named layers"
    return network.get_submodule(name)


def first_tensor(output: object) -> Tensor | None:
    """The tensor in a layer's output, be it bare, first in a tuple, or first in a mapping."""
    if isinstance(output, dict):
        output = list(output.values())
    first = output[0] if isinstance(output, tuple | list) and output else output
    return first if isinstance(first, Tensor) else None


def _with_first(output: object, tensor: Tensor) -> object:
    if isinstance(output, dict):
        mapping = copy.copy(output)
        mapping[next(iter(output))] = tensor
        return mapping
    if isinstance(output, tuple | list):
        return getattr(output, "_make", type(output))([tensor, *output[1:]])
    return tensor


@contextmanager
def tapped(
    network: Network, layers: Sequence[str], dtype: torch.dtype, stop: bool, edit: Edit | None = None
) -> Iterator[list[Tensor]]:
    """A list that holds the layers' features after the pass inside. With `stop`, that pass ends at the last layer."""
    found: dict[int, Tensor] = {}

    def tap(index: int, _module: nn.Module, _args: object, output: object) -> object:
        if index in found or (tensor := first_tensor(output)) is None:
            return None
        # A copy, because a later in-place activation would overwrite the original.
        found[index] = tensor.to(dtype, copy=True)
        if stop and len(found) == len(layers):
            raise _Reached
        return edit and _with_first(output, edit(index, found[index]).to(tensor.dtype, copy=True))

    features: list[Tensor] = []
    with ExitStack() as hooks, suppress(_Reached):
        for index, layer in enumerate(layers):
            hooks.enter_context(layer_of(network, layer).register_forward_hook(partial(tap, index)))
        yield features
    if missed := [layer for index, layer in enumerate(layers) if index not in found]:
        raise RunError(f"The layer {missed[0]} did not run on these images. Choose another with --model.layer.")
    features += [found[index] for index in range(len(layers))]
