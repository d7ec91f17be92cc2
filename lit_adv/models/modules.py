"""Finding the modules behind a network, and copying them without `deepcopy`, which many real models refuse."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import TypeVar, cast

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

#: A module or any other callable on a batch of images.
Network = Callable[[Tensor], object]
T = TypeVar("T")
_CONTAINERS = (list, tuple, set, dict)


def modules_of(network: object) -> list[nn.Module]:
    """Every module that the network may run: its children, and those in its lists, closures and methods."""
    found: list[nn.Module] = []
    seen: dict[int, object] = {}
    pending = [network]
    while pending:
        value = pending.pop()
        if id(value) not in seen and not isinstance(value, Trainer | type):
            seen[id(value)] = value
            found += [value] if isinstance(value, nn.Module) else []
            pending += reversed([each for part in _parts(value) for each in _worth_a_look(part)])
    return found


def _parts(value: object) -> list[object]:
    if isinstance(value, _CONTAINERS):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, MethodType):
        return [value.__self__, vars(value.__self__) if hasattr(value.__self__, "__dict__") else ()]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        named = [value.__globals__.get(name) for name in _names_in(value.__code__)]
        # Functions of other files are left out, or the walk would go through every library.
        own = [each for each in named if getattr(each, "__globals__", value.__globals__) is value.__globals__]
        return [*_closure(value), value.__defaults__, *own]
    children = list(value.children()) if isinstance(value, nn.Module) else []
    return [*children, *(each for each in getattr(value, "__dict__", {}).values() if each is not None)]


def _worth_a_look(part: object) -> list[object]:
    if callable(part) or isinstance(part, _CONTAINERS):
        return [part]
    attributes = {} if isinstance(part, ModuleType | Trainer) else getattr(part, "__dict__", {})
    return [each for each in attributes.values() if isinstance(each, nn.Module)]


def _names_in(code: CodeType) -> list[str]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _closure(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # a variable that is not bound yet
            continue


def weights_of(network: object) -> Iterator[Tensor]:
    for module in modules_of(network):
        yield from module.parameters(recurse=False)
        yield from module.buffers(recurse=False)


def replica(network: nn.Module) -> nn.Module:
    """New module objects around the same weights, frozen. Aliases stay aliases, and other attributes are shared."""
    copies: dict[int, object] = {}

    def copied(value: T) -> T:
        if id(value) not in copies:
            copies[id(value)] = make(value)
        return cast(T, copies[id(value)])

    def make(value: object) -> object:
        if isinstance(value, torch.jit.ScriptModule):
            script = copy.deepcopy(value)
            for parameter in script.parameters():
                parameter.detach_()
            return script
        if isinstance(value, nn.Module):
            copies[id(value)] = twin = object.__new__(type(value))
            vars(twin).update({name: copied(each) for name, each in vars(value).items()}, _compiled_call_impl=None)
            if isinstance(twin, LightningModule):
                twin._trainer = None
            return twin
        if isinstance(value, nn.Parameter):
            return nn.Parameter(value.clone() if value.is_inference() else value.detach(), requires_grad=False)
        if isinstance(value, Tensor):
            return value.detach().clone()
        if isinstance(value, MethodType) and isinstance(value.__self__, nn.Module):
            return MethodType(value.__func__, copied(value.__self__))
        if isinstance(value, dict) and type(value).__module__ in ("builtins", "collections"):
            mapping = copy.copy(value)
            mapping.update({key: copied(each) for key, each in value.items()})
            return mapping
        if isinstance(value, list | tuple | set) and type(value).__module__ == "builtins":
            return type(value)(map(copied, value))
        return value

    return copied(network)
