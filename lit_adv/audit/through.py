"""A forward pass that keeps its gradient where the model's own code would drop it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lit_adv.core.per_image import broadcast, safe_divisor
from lit_adv.core.pixels import straight_through
from lit_adv.models.graph import graph_depths

_STAIRCASES = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "heaviside", "floor_divide", "floordiv"}
_STAIRCASE_NODES = tuple(f"{name.capitalize()}Backward" for name in _STAIRCASES)
_DIVISIONS = {"div", "divide", "floor_divide", "floordiv"}
_EXPORTS = {"numpy", "array", "tolist", "dlpack"}
_LAYERS = {"conv2d", "convolution", "linear", "matmul", "mm"}


class Through(TorchFunctionMode):
    """Leaves every value as it is, and passes the gradient straight through the steps that have none.

    Args:
        enter: May give the first learned layer's input another gradient.
    """

    def __init__(self, enter: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.enter = enter
        #: The kinds of step that were met, in words.
        self.masks: set[str] = set()
        #: What the first learned layer got.
        self.entry: Tensor | None = None
        #: Every matrix with a gradient, in running order. The logits are among them, whatever is made of them later.
        self.matrices: list[Tensor] = []
        self._weights: dict[int, Tensor] = {}
        # The last tensor that left the graph, and whether only a comparison was made of it.
        self._left: Tensor | None = None
        self._compared = False

    def __torch_function__(
        self,
        function: Callable[..., Tensor],
        types: object,
        args: tuple[Tensor, ...] = (),
        options: dict[str, object] | None = None,
    ) -> Tensor:
        options = options or {}
        # An exported program calls operators such as 'round.default'.
        name = getattr(function, "__name__", "").partition(".")[0].strip("_")
        if function == Tensor.data.__get__:  # type: ignore[attr-defined]
            name = "detach"
        if name in ("get", "set") or not args:
            return function(*args, **options)
        if name == "set_grad_enabled" and not args[0]:
            self.masks.add("no_grad")
        with torch.inference_mode(False), torch.enable_grad():
            has_weights = any(self._is_weight(each) for each in args[:2])
            is_layer = name in _LAYERS and has_weights and not self._is_weight(args[0])
            first, rest = self._rejoined(args[0], is_layer), [self._rejoined(each, False) for each in args[1:]]
            if is_layer and self.entry is None:
                first = self.entry = self.enter(first)
            result = self._call(name, function, (first, *rest), options)
            if _is_traced(result) and result.ndim == 2 and (result.shape[1] > 1 or is_layer):
                self.matrices.append(result)
            elif has_weights and isinstance(result, Tensor) and self._is_weight(args[0]):
                self._weights[id(result)] = result  # as pruning and weight_norm compute theirs
        return result

    def pass_scripted(self, outputs: Tensor) -> None:
        """TorchScript calls no mode, but its rounding shows in the graph afterwards."""
        for node in graph_depths([outputs]) if outputs.grad_fn else ():
            if node.name().startswith(_STAIRCASE_NODES):
                self.masks.add("rounding")
                node.register_hook(lambda _, gradients: gradients)

    def _is_weight(self, value: object) -> bool:
        return isinstance(value, nn.Parameter) or id(value) in self._weights

    def _call(
        self, name: str, function: Callable[..., Tensor], args: tuple[Tensor, ...], options: dict[str, object]
    ) -> Tensor:
        first, rest = args[0], args[1:]
        if not _is_traced(first):
            return function(*args, **options)
        if name == "detach":
            self.masks.add("detach")
            return first
        if name in _EXPORTS:
            self.masks.add("a step outside torch")
            self._left, self._compared = first.clone(), False
            return function(first.detach(), *rest, **options)
        if name in _STAIRCASES or (name in _DIVISIONS and options.get("rounding_mode")):
            self.masks.add("rounding")
            value = function(copy := first.detach().clone(), *rest, **options)
            passed = straight_through(value, first / rest[0] if name in _DIVISIONS else first)
            return first.copy_(passed) if value is copy else passed
        result = function(*args, **options)
        if isinstance(result, Tensor) and not result.is_floating_point() and result.shape == first.shape:
            self._left, self._compared = first, result.dtype == torch.bool
        return result

    def _rejoined(self, value: Tensor, at_layer: bool) -> Tensor:
        """What comes back without a gradient, in the shape of what left, is taken to be made from it."""
        left = self._left
        if (
            left is None
            or not isinstance(value, Tensor)
            or value.requires_grad
            or value.shape != left.shape
            or self._is_weight(value)
        ):
            return value
        # A comparison may only gate a path that has its own gradient, and a matrix may be the finished scores.
        if not value.is_floating_point() or not (at_layer or (left.ndim > 2 and not self._compared)):
            return value
        self.masks.add("a threshold" if self._compared else "a step without a gradient")
        path = left.to(value.device)
        return straight_through(value, (path * _slope(path.detach(), value)).to(value.dtype))


def _is_traced(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and not isinstance(value, nn.Parameter)


def _slope(source: Tensor, result: Tensor) -> Tensor:
    """Of each row's best line from `source` to `result`, which undoes a change of scale such as 255 to 1."""
    rows, made = source.reshape(len(source), -1), result.reshape(len(source), -1)
    rows = rows - rows.mean(1, keepdim=True)
    slope = (rows * made).sum(1) / safe_divisor(rows.square().sum(1))
    return broadcast(slope, source)
