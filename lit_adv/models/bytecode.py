"""What a function's code reads, imports and writes. Bytecode exists where source does not, as in a notebook."""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from types import CodeType, FunctionType

from lit_adv.models.sources import Origin, origin

_MUTATORS = {"append", "appendleft", "extend", "insert", "update", "setdefault", "pop", "popleft", "clear"}
_NAMED_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
_CONSTRUCTORS = ("__init__", "__post_init__", "__setstate__", "check")


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the functions inside it too."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


def operands(code: CodeType, *operations: str) -> list[str]:
    return list(dict.fromkeys(each.argval for each in instructions(code) if each.opname in operations))


def attributes_read(code: CodeType) -> list[str]:
    return operands(code, "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")


def written_names(code: CodeType) -> set[str]:
    """The attributes, globals and enclosed variables that the code assigns, or fills as containers."""
    names = {*operands(code, "STORE_ATTR", "STORE_GLOBAL"), *set(operands(code, "STORE_DEREF")) & {*code.co_freevars}}
    # By where an expression starts in the source, the last name in it: 'kept' for `self.kept[layer]`.
    loaded: dict[object, str] = {}
    for each in instructions(code):
        start = each.positions and (each.positions.lineno, each.positions.col_offset)
        method = each.argval if each.opname in ("LOAD_METHOD", "LOAD_ATTR") else None
        if (method in _MUTATORS or each.opname == "STORE_SUBSCR") and start in loaded:
            names.add(loaded[start])
        elif method == "add" and start in loaded:
            names.add(added_to(loaded[start]))
        elif each.opname in _NAMED_LOADS:
            loaded[start] = each.argval
    return names


def added_to(name: str) -> str:
    """Stands among the written names for a call of `add`, which changes a set but not a tensor."""
    return f"{name}.add"


def enclosed(function: FunctionType) -> dict[str, object]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that is not bound yet
            found[name] = cell.cell_contents
    return found


def own_classes(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if origin(base.__module__) is Origin.OWN]


def is_generated(value: object) -> bool:
    """Whether `dataclasses` wrote the method."""
    function = inspect.unwrap(value) if isinstance(value, FunctionType) else None
    return isinstance(function, FunctionType) and function.__code__.co_qualname.startswith("__create_fn__")


def own_methods(kind: type) -> list[tuple[str, CodeType]]:
    members = [item for base in own_classes(kind) for item in vars(base).items() if not is_generated(item[1])]
    functions = [(name, inspect.unwrap(value)) for name, value in members if isinstance(value, FunctionType)]
    return [(name, function.__code__) for name, function in functions if isinstance(function, FunctionType)]


def own_attributes(value: object) -> dict[str, object]:
    """The attributes that the user's own classes give an object, without those that its base classes do."""
    kind, held = type(value), dict(vars(value))
    for registry in ("_modules", "_parameters", "_buffers"):
        held |= held.get(registry, {})
    names = {name for _, code in own_methods(kind) for name in operands(code, "STORE_ATTR")}
    names |= {
        name for base in own_classes(kind) for name, each in vars(base).items() if not isinstance(each, cached_property)
    }
    return {name: held[name] for name in names & held.keys()}


def written_in_use(kind: type) -> set[str]:
    """What the user's methods write when an instance is called, as opposed to when it is built or configured."""
    methods, libraries = own_methods(kind), [base for base in kind.__mro__ if base not in own_classes(kind)]
    pending = [name for name, _ in methods if name == "__call__" or any(name in vars(base) for base in libraries)]
    seen, names = set(_CONSTRUCTORS), set[str]()
    while pending:
        if (called := pending.pop()) not in seen:
            seen.add(called)
            for code in (code for name, code in methods if name == called):
                names |= written_names(code)
                pending += attributes_read(code)
    return names
