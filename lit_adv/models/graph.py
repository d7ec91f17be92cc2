"""Walks over the autograd graph, which shows a network's structure without any layer being named."""

from collections.abc import Iterator, Sequence
from functools import partial

from torch import Tensor
from torch.autograd.graph import Node


def graph_depths(outputs: Sequence[Tensor], start: Node | None = None) -> dict[Node, int]:
    """Every node behind `outputs` as far back as `start`, with the length of the longest path that leads to it."""
    depths: dict[Node, int] = {}
    pending = [output.grad_fn for output in outputs if output.grad_fn]
    while pending:
        node = pending[-1]
        sources = [] if node is start else [source for source, _ in node.next_functions if source]
        if unseen := [source for source in sources if source not in depths]:
            pending += unseen
        else:
            depths[pending.pop()] = 1 + max((depths[source] for source in sources), default=0)
    return depths


def residual_sums(depths: dict[Node, int]) -> Iterator[tuple[Node, int]]:
    """Each sum of two paths, and which of its two operands is the deeper one: the residual branch."""
    for node in depths:
        if node.name() == "AddBackward0":
            operands = [depths[source] for source, _ in node.next_functions if source in depths]
            if len(operands) == 2 and operands[0] != operands[1]:
                yield node, operands.index(max(operands))


def damp_branches(outputs: Sequence[Tensor], inputs: Tensor, gain: float) -> None:
    """Scale each residual branch's gradient in the coming backward pass."""
    for node, branch in residual_sums(graph_depths(outputs, inputs.grad_fn)):
        node.register_hook(partial(_scale_operand, branch, gain))


def _scale_operand(branch: int, gain: float, gradients: tuple[Tensor, ...], _: object) -> tuple[Tensor, ...]:
    return tuple(gradient * gain if index == branch else gradient for index, gradient in enumerate(gradients))
