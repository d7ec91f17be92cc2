"""One step as the list of operators that it ran, backward pass included."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

from lit_adv.core.ahead import is_ahead

aten = torch.ops.aten
_MOVES = (aten._to_copy.default, aten.copy_.default)


@dataclass(frozen=True)
class _Input:
    number: int


@dataclass(frozen=True)
class _Result:
    call: int
    #: Which of the call's results, if it has several.
    place: int | None


@dataclass
class Program:
    """Two steps with equal programs do the same to their inputs."""

    calls: list[tuple[OpOverload, list[object], dict[str, object]]] = field(default_factory=list)
    #: The shape, strides and type of each tensor that was there before the step.
    inputs: list[tuple[torch.Size, tuple[int, ...], torch.dtype]] = field(default_factory=list)
    #: The inputs that the step changes in place: its state.
    written: list[int] = field(default_factory=list)
    outputs: list[object] = field(default_factory=list)

    def module(self) -> fx.GraphModule:
        """A function from the inputs to the outputs, with no autograd, hook or module left in it."""
        graph = fx.Graph()
        inputs = [graph.placeholder(f"input_{number}") for number in range(len(self.inputs))]
        nodes: list[fx.Node] = []

        def node(value: object) -> fx.node.Argument:
            if isinstance(value, _Result):
                whole = nodes[value.call]
                return whole if value.place is None else graph.call_function(operator.getitem, (whole, value.place))
            if isinstance(value, list):
                return [node(each) for each in value]
            return inputs[value.number] if isinstance(value, _Input) else value  # type: ignore[return-value]

        for function, args, options in self.calls:
            named = {name: node(each) for name, each in options.items()}
            nodes.append(graph.call_function(function, tuple(map(node, args)), named))
        graph.output(node(self.outputs))
        return fx.GraphModule(torch.nn.Module(), graph)


class Recording(TorchDispatchMode):
    """Runs a step as usual, and notes what it does."""

    def __init__(self, step: Callable[[], Sequence[Tensor]], device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.program = Program()
        self.inputs: list[Tensor] = []
        #: Why the program cannot stand in for the step, if it cannot.
        self.obstacle: str | None = None
        self._versions: list[int] = []
        self._names = WeakTensorKeyDictionary()
        with self:
            self.outputs = step()
        self.program.outputs = [self._name(output) for output in self.outputs]
        self.program.written = [n for n, each in enumerate(self.inputs) if _version(each) != self._versions[n]]
        memory = [_memory(each) for each in self.inputs]
        if any(memory.count(memory[number]) > 1 for number in self.program.written):
            self.obstacle = "it changes a tensor that it also reads under another name"

    def repeats(self, earlier: "Recording") -> bool:
        """State that lives in Python would show as another number, operator or input."""
        return self.program == earlier.program and all(map(operator.is_, self.inputs, earlier.inputs))

    def __torch_dispatch__(
        self,
        function: OpOverload,
        types: object,
        args: tuple[object, ...] = (),
        options: dict[str, object] | None = None,
    ) -> object:
        options = options or {}
        if is_ahead():
            return function(*args, **options)
        call = function, [self._name(each) for each in args], {name: self._name(each) for name, each in options.items()}
        result = function(*args, **options)
        if _needs_host(function, args, result):
            self.obstacle = f"{function} passes values between the host and the device"
        if isinstance(result, bool | int | float):  # a question about shapes, or else an obstacle
            return result
        several = isinstance(result, list | tuple)
        for place, each in enumerate(result if several else [result]):
            if isinstance(each, Tensor):
                self._names[each] = _Result(len(self.program.calls), place if several else None)
        self.program.calls.append(call)
        return result

    def _name(self, value: object) -> object:
        if isinstance(value, list | tuple):
            return [self._name(each) for each in value]
        if not isinstance(value, Tensor):
            return value
        if (name := self._names.get(value)) is None:
            name = self._names[value] = _Input(len(self.inputs))
            self.inputs.append(value)
            self._versions.append(_version(value))
            if value.device != self.device or value.layout != torch.strided or value.is_quantized:
                self.obstacle = f"it reads a tensor that is no plain one on {self.device}"
            else:
                self.program.inputs.append((value.shape, value.stride(), value.dtype))
        return name


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _memory(tensor: Tensor) -> int:
    return id(tensor if tensor._base is None else tensor._base)


def _needs_host(function: OpOverload, args: Sequence[object], result: object) -> bool:
    if function in _MOVES:
        return len({each.device for each in _tensors([*args, result])}) > 1
    if function.overloadpacket in (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_):
        return any(index.dtype == torch.bool for index in _tensors(args[1]))
    return torch.Tag.data_dependent_output in function.tags or torch.Tag.dynamic_output_shape in function.tags


def _tensors(values: object) -> Iterator[Tensor]:
    assert isinstance(values, list | tuple)
    return (each for each in values if isinstance(each, Tensor))
