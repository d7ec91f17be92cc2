"""A digest of everything that decides what an object computes: its values, its structure and its code.

It is the same in every process, so it holds no address, file name, line number, device or training mode.
"""

import dataclasses
import hashlib
import io
import logging
import re
from argparse import Namespace
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, EllipsisType, FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torchmetrics import Metric

from lit_adv.models import bytecode
from lit_adv.models.classifier import Classifier
from lit_adv.models.filters import Filter
from lit_adv.models.loan import Loan
from lit_adv.models.sources import MODEL_LIBRARIES, Origin, Sources, origin

_VALUES = (NoneType, EllipsisType, Number, str, bytes, Enum, PurePath, range, slice, re.Pattern)
_TORCH_VALUES = (torch.dtype, torch.memory_format, torch.layout, torch.qscheme, np.dtype, np.generic)
_DATA = (*_VALUES, Tensor, np.ndarray, tuple, list, deque, set, dict)
_WITHOUT_EFFECT = (torch.device, Trainer, Metric, logging.Logger, io.IOBase)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_BOOKKEEPING = {*vars(LightningModule())}
#: What timm and transformers note about where a model came from, and their caches.
_LIBRARY_NOTES = re.compile(r"(pretrained|default)_cfg|_?name_or_path|_commit_hash|transformers_version|.*cache.*")
_CLASS_BOOKKEEPING = re.compile(r"__\w+__|_abc_impl|_fields|_is_protocol")


class Fingerprint(NamedTuple):
    digest: str
    #: Whether it holds code that is neither ours nor a known library's.
    own_code: bool
    #: Whether it holds something that cannot be read, such as a connection.
    unreadable: bool


def fingerprint(value: object, without: Iterable[object] = ()) -> Fingerprint:
    """An object with a method `identified_by` stands for what that returns.

    What the user's code writes as it runs, such as a counter or a kept activation, is left out.
    """
    walk = _Walk(without, ())
    found = walk.over(value)
    return _Walk(without, walk.written).over(value) if walk.written else found


def tensor_bytes(tensor: Tensor) -> memoryview:
    return plain_tensor(tensor).cpu().flatten().contiguous().view(torch.uint8).numpy().data


def plain_tensor(tensor: Tensor) -> Tensor:
    """Dense and not quantised."""
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return torch.empty(0)
    if tensor.is_quantized or hasattr(tensor, "__tensor_flatten__"):
        return tensor.detach().dequantize()
    return tensor.detach().to_dense().resolve_conj()


class _Walk:
    def __init__(self, without: Iterable[object], skipped: Collection[str]) -> None:
        self.written: set[str] = set()
        self._skipped = skipped
        self._hash = hashlib.sha256()
        # The objects are kept, so that no id is used twice.
        self._seen: dict[int, tuple[int, object]] = {id(each): (-1, each) for each in without}
        self._sources = Sources()
        self._own_code = self._unreadable = False

    def over(self, value: object) -> Fingerprint:
        # With a stack of its own, because linked objects go deeper than Python's.
        pending = [value]
        while pending:
            pending += reversed(self._visit(pending.pop()))
        self._note(self._sources.digests)
        return Fingerprint(self._hash.hexdigest()[:16], self._own_code, self._unreadable)

    def _note(self, *facts: object) -> None:
        self._hash.update(ascii(facts).encode())

    def _visit(self, value: object) -> list[object]:
        """Hash the value itself, and return its parts."""
        parts: list[object] = []
        if isinstance(value, _VALUES + _TORCH_VALUES):
            self._note(value.pattern if isinstance(value, re.Pattern) else value)
        elif isinstance(value, _WITHOUT_EFFECT):
            self._note("ignored")
        elif isinstance(value, tuple):
            parts = list(value)
        elif id(value) in self._seen:
            self._note("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            parts = self._parts(value)
        self._note(len(parts))
        return parts

    def _parts(self, value: object) -> list[object]:
        match value:
            case Tensor():
                self._note(value.dtype, plain_tensor(value).shape)
                self._hash.update(tensor_bytes(value))
                return []
            case np.ndarray():
                return [
                    value.dtype,
                    value.shape,
                    value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest(),
                ]
            case type():
                return self._class(value)
            case FunctionType():
                return self._function(value)
            case CodeType():
                counts = value.co_argcount, value.co_kwonlyargcount
                return [value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, counts]
            case ModuleType():
                self._add_source(value.__name__, vars(value).get("__file__"))
                return []
            case MethodType():
                return [value.__func__, value.__self__]
            case partial():
                return [value.func, value.args, value.keywords]
            case Classifier():
                return [value.network, value.preprocessing, value.offset, value.output, value.defences]
            case Filter():
                return [value.name if value.network is None else value.network]
            case Loan():
                return [value.network]
            case _ if hasattr(type(value), "identified_by"):
                return [type(value), value.identified_by()]  # type: ignore[attr-defined]
            case nn.Module():
                return self._module(value)
        return (
            self._collection(value) if isinstance(value, list | deque | set | frozenset | dict) else self._object(value)
        )

    def _collection(self, value: Collection[object]) -> list[object]:
        if isinstance(value, dict):
            # The order of a plain dict may come from a set, and so differ between processes.
            ordered = isinstance(value, OrderedDict) or not all(isinstance(key, str) for key in value)
            return [type(value), *(value.items() if ordered else sorted(value.items()))]
        if isinstance(value, set | frozenset):
            return [set, *sorted(value, key=lambda each: repr(each) if isinstance(each, _VALUES) else _key(each))]
        return [list, *value]

    def _named(self, values: Mapping[str, object]) -> list[tuple[str, object]]:
        return [(name, value) for name, value in values.items() if not self._is_written(name, value)]

    def _is_written(self, name: str, value: object) -> bool:
        """Only data is left out. Weights and code count even where the code that uses them assigns them."""
        if isinstance(value, set) and bytecode.added_to(name) in self._skipped:
            return True
        return name in self._skipped and isinstance(value, _DATA) and not isinstance(value, nn.Parameter)

    def _attributes(self, value: object) -> list[object]:
        kind = type(value)
        slots = [name for base in kind.__mro__ for name in getattr(base, "__slots__", ()) if not name.startswith("__")]
        found = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
        library = not bytecode.own_classes(kind) and not isinstance(value, SimpleNamespace | Namespace)
        # Pruning and weight normalisation derive a weight before each pass.
        derived = {re.sub(r"_(orig|g)$", "", name) for name in getattr(value, "_parameters", ())}
        kept = {
            name: found[name]
            for name in sorted(found.keys() - (_BOOKKEEPING if isinstance(value, nn.Module) else set()))
            if not isinstance(getattr(kind, name, None), cached_property)
            and not (library and _LIBRARY_NOTES.fullmatch(name))
            and name not in derived
        }
        return [kind, *self._named(kept)]

    def _module(self, module: nn.Module) -> list[object]:
        if isinstance(module, torch.jit.ScriptModule):
            self._own_code = True
            return [_script_code(module), tuple(module.parameters()), tuple(module.buffers())]
        hooks = [tuple(vars(module).get(name, {}).values()) for name in _HOOKS]
        held = [*module._parameters.items(), *self._named(module._buffers), *module._modules.items(), *hooks]
        if isinstance(module, torch.fx.GraphModule):
            self._own_code = True
            return [module.code, *(each for each in vars(module).values() if isinstance(each, Tensor)), *held]
        return [*self._attributes(module), *held]

    def _object(self, value: object) -> list[object]:
        kind = type(value)
        if isinstance(value, property | cached_property | staticmethod | classmethod):
            return [getattr(value, name, None) for name in ("fget", "func", "__func__")]
        if isinstance(value, torch.ScriptObject) and value._has_method("__getstate__"):  # type: ignore[attr-defined]
            return [value.__getstate__()]  # a quantised layer's packed weights
        if callable(value) and hasattr(value, "__name__") and origin(kind.__module__) is not Origin.OWN:
            # A built-in function, or a wrapper such as lru_cache. A built-in method's object may hold anything.
            self._unreadable |= not isinstance(getattr(value, "__self__", None), ModuleType | type | None)
            return [value.__name__, getattr(value, "__wrapped__", None)]
        readable = (
            kind.__module__.partition(".")[0] in MODEL_LIBRARIES
            or bytecode.own_classes(kind)
            or dataclasses.is_dataclass(value)
            or isinstance(value, SimpleNamespace | Namespace)
        )
        if readable and (hasattr(value, "__dict__") or hasattr(kind, "__slots__")):
            return self._attributes(value)
        self._unreadable = True
        return [kind]

    def _add_source(self, module: str, file: object = None) -> None:
        self._own_code |= origin(module) is not Origin.LIBRARY
        self._sources.add_loaded(module, file)

    def _class(self, kind: type) -> list[object]:
        self._add_source(kind.__module__)
        if origin(kind.__module__) is not Origin.OWN:
            return [kind.__module__.partition(".")[0], kind.__name__, *bytecode.own_classes(kind)]
        self.written |= bytecode.written_in_use(kind)
        members = {
            name: value
            for name, value in sorted(vars(kind).items())
            if (isinstance(value, FunctionType) or not _CLASS_BOOKKEEPING.fullmatch(name))
            and not (bytecode.is_generated(value) or type(value).__name__ in ("member_descriptor", "_tuplegetter"))
        }
        parts = [
            (name, self._method(each) if isinstance(each, FunctionType) else each)
            for name, each in self._named(members)
        ]
        return [kind.__name__, kind.__bases__, *parts]

    def _method(self, function: FunctionType) -> object:
        wrapped = getattr(function, "__wrapped__", None)
        if isinstance(wrapped, FunctionType) and origin(function.__globals__.get("__name__")) is Origin.LIBRARY:
            return function.__code__.co_qualname, self._method(wrapped)
        return tuple(self._function(function, is_method=True))

    def _function(self, function: FunctionType, is_method: bool = False) -> list[object]:
        # By its globals, because a decorator's wrapper takes the __module__ of what it wraps.
        module, code = function.__globals__.get("__name__") or "", function.__code__
        file = function.__globals__.get("__file__")
        self._add_source(module, file)
        enclosed = bytecode.enclosed(function)
        if origin(module) is not Origin.OWN:
            return [module.partition(".")[0], code.co_qualname, function.__defaults__, *enclosed.values()]
        read = bytecode.operands(code, "LOAD_GLOBAL", "LOAD_NAME")
        used = enclosed | {name: function.__globals__[name] for name in read if name in function.__globals__}
        written = bytecode.written_names(code)
        # What a constructor or a setter assigns is part of the object. A log that it appends to is not.
        logs = {name for name, value in used.items() if isinstance(value, list | dict)}
        self.written |= written & logs if is_method else written
        for imported in bytecode.operands(code, "IMPORT_NAME"):
            self._sources.add(imported, Path(file).parent if file else None)
        return [code, function.__defaults__, function.__kwdefaults__, *self._named(used | _in_modules(used, code))]


def _in_modules(used: Mapping[str, object], code: CodeType) -> dict[str, object]:
    """What the code may read from the user's modules, as they are in memory, which may not be as they are on disk."""
    found: dict[str, object] = {}
    pending, names = list(used.values()), bytecode.attributes_read(code)
    while pending:
        module = pending.pop()
        if isinstance(module, ModuleType) and origin(module.__name__) is Origin.OWN:
            new = {name: vars(module)[name] for name in names if name in vars(module) and name not in found}
            found |= new
            pending += new.values()
    return {name if name not in used else f".{name}": value for name, value in found.items()}


def _script_code(module: torch.jit.ScriptModule) -> tuple[object, ...]:
    if not hasattr(module, "forward"):
        return ()
    graph = re.sub(r"(, scope: | # ).*|___torch_mangle_\d+\.", "", str(module.inlined_graph))
    return graph, tuple(module.code_with_constants[1].const_mapping.values())


def _key(value: object) -> str:
    return fingerprint(value).digest
