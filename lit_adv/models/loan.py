"""A network that stays its owner's: we run it as it is now, and hand it back as it was."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from lit_adv.core.host import LOCK
from lit_adv.models.modules import Network, modules_of, replica, weights_of

T = TypeVar("T")
# Each of these may hold a whole copy of the network.
_COPIES_KEPT = 2


class Loan:
    """Also keeps what has been worked out from the network, for as long as the network does not change.

    A `private` network is one that we loaded and nobody else holds, so it need not be watched.
    """

    def __init__(self, network: Network, private: bool = False) -> None:
        self.network = network
        self.private = private
        self._open = False
        self._facts: dict[Hashable, object] = {}
        self._copies: dict[Hashable, object] = {}
        self._state: list[object] = []
        for module in modules_of(network) if private else ():
            _freeze(module)

    def __reduce__(self) -> tuple[object, ...]:
        return Loan, (self.network, self.private)

    @contextmanager
    def open(self) -> Iterator[None]:
        """Inside, the network is in evaluation mode and frozen, and no other thread runs a model."""
        with LOCK:
            if self._open or self.private:
                yield
                return
            modules = modules_of(self.network)
            self._notice_changes(modules)
            with ExitStack() as undo:
                self._open = True
                undo.callback(setattr, self, "_open", False)
                _borrow(modules, undo)
                yield

    def fact(self, key: Hashable, find: Callable[[], T]) -> T:
        with self.open():
            if key not in self._facts:
                self._facts[key] = find()
            return cast(T, self._facts[key])

    def copy(self, key: Hashable, make: Callable[[], T]) -> T:
        """As `fact`, for something so large that only the latest few are kept."""
        with self.open():
            kept = self._copies.pop(key, None)
            if kept is None and len(self._copies) >= _COPIES_KEPT:
                del self._copies[next(iter(self._copies))]
            self._copies[key] = kept = kept or make()
            return cast(T, kept)

    def placed(self, device: torch.device) -> tuple[Network, torch.device, torch.dtype]:
        """The network with the device and format of its inputs. A module elsewhere, or in 16 bits, is copied."""
        return self.fact(("placed", device), lambda: self._place(device))

    def _place(self, device: torch.device) -> tuple[Network, torch.device, torch.dtype]:
        weights = sorted((each for each in weights_of(self.network) if each.is_floating_point()), key=Tensor.numel)
        if not weights:
            return self.network, device, torch.float32
        largest, dtype = weights[-1], torch.promote_types(weights[-1].dtype, torch.float32)
        in_place = (largest.device, largest.dtype) == (device, dtype) and not largest.is_inference()
        if in_place or not isinstance(self.network, nn.Module):
            return self.network, largest.device, largest.dtype
        return replica(self.network).to(device, dtype), device, dtype

    def _notice_changes(self, modules: list[nn.Module]) -> None:
        # By value, because an optimiser or a moving average can write weights without leaving any other trace.
        state = [part for module in modules for part in _state_of(module)]
        if len(state) != len(self._state) or not all(map(_same, state, self._state)):
            self._facts.clear()
            self._copies.clear()
            self._state = [part.detach().clone() if isinstance(part, Tensor) else part for part in state]


def _state_of(module: nn.Module) -> Iterator[object]:
    yield module
    if isinstance(module, torch.jit.ScriptModule):
        yield from (*module.parameters(recurse=False), *module.buffers(recurse=False))
    for name, value in vars(module).items():
        if isinstance(value, dict | list | tuple):
            yield from value.values() if isinstance(value, dict) else value
        elif name != "training":
            yield value


def _same(now: object, before: object) -> bool:
    if isinstance(now, Tensor) and isinstance(before, Tensor):
        comparable = (now.device, now.dtype, now.layout) == (before.device, before.dtype, torch.strided)
        return comparable and torch.equal(now, before)
    return now is before


def _is_training(module: nn.Module) -> bool:
    return getattr(module, "training", False)  # a frozen script has no mode


def _freeze(module: nn.Module) -> None:
    if _is_training(module):
        with suppress(NotImplementedError):  # an exported program has no modes
            module.eval()
    for parameter in module.parameters(recurse=False):
        if parameter.is_leaf and not parameter.is_inference():
            parameter.requires_grad_(False)


def _borrow(modules: list[nn.Module], undo: ExitStack) -> None:
    """Freeze the modules, and arrange for their modes, buffers and kept activations to be put back."""
    trainable = [each for module in modules for each in module.parameters(recurse=False) if each.requires_grad]
    undo.callback(_restore, [(module, _is_training(module), dict(vars(module))) for module in modules], trainable)
    for module in modules:
        if _is_training(module):
            undo.callback(_train, module)
        _freeze(module)
        # Swapped for copies, because writing the old values back would break a backward pass that is pending.
        for name, buffer in module.named_buffers(recurse=False):
            undo.callback(module._buffers.__setitem__, name, buffer)
            module._buffers[name] = buffer.clone()


def _train(module: nn.Module) -> None:
    # Through the module's own method, which may do more than set the flag.
    with suppress(NotImplementedError):
        module.train()


def _restore(states: list[tuple[nn.Module, bool, dict[str, object]]], trainable: list[nn.Parameter]) -> None:
    for module, training, attributes in states:
        for name, value in attributes.items():
            if value is None or isinstance(value, Tensor):
                vars(module)[name] = value
        if _is_training(module) != training:
            module.training = training
    for parameter in trainable:
        if parameter.is_leaf and not parameter.is_inference():
            parameter.requires_grad_(True)
