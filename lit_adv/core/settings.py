"""An attack's settings: declared as typed fields, checked on assignment, and written out as plain data."""

import dataclasses
import inspect
import math
import numbers
from fractions import Fraction
from pathlib import PurePath
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from torch import nn

from lit_adv.core.errors import InputError


@dataclasses.dataclass(frozen=True)
class Rule:
    help: str
    low: float = -math.inf
    high: float = math.inf


def setting(default: Any, help: str, low: float = -math.inf, high: float = math.inf) -> Any:
    """A field with its help text and range. A subclass that only gives it another default keeps both."""
    return dataclasses.field(default=default, metadata={"rule": Rule(help, low, high)})


def number(value: object) -> float:
    """A finite float, from a number or from text such as '16/255'."""
    try:
        if isinstance(value, bool):
            raise TypeError
        return float(Fraction(value.replace(" ", "") if isinstance(value, str) else float(value)))  # type: ignore[arg-type]
    except (TypeError, ValueError, ZeroDivisionError, OverflowError) as error:
        raise ValueError(f"expected a finite number or a fraction such as 16/255, not {value!r}") from error


def checked(name: str, value: Any, hint: Any, rule: Rule) -> Any:
    """The value as its field's type has it, or an error that names the setting."""
    kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    if value is None and type(None) in kinds:
        return None
    if get_origin(hint) is Literal and value not in get_args(hint):
        raise InputError(f"{name} must be one of {', '.join(get_args(hint))}, not {value!r}.")
    if hint is bool and not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    if get_origin(hint) is tuple:
        return tuple(checked(name, item, get_args(hint)[0], rule) for item in _items(value))
    if float in kinds:
        try:
            value = number(value)
        except ValueError as error:
            raise InputError(f"{name}: {error}.") from error
    elif int in kinds:
        if not isinstance(value, numbers.Integral) or isinstance(value, bool):
            raise InputError(f"{name} must be a whole number, not {value!r}.")
        value = int(value)
    if isinstance(value, int | float) and not rule.low <= value <= rule.high:
        wanted = f"at least {rule.low:g}" if rule.high == math.inf else f"from {rule.low:g} to {rule.high:g}"
        raise InputError(f"{name} must be {wanted}, not {value:g}.")
    return value


def _items(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def class_path(kind: type) -> str:
    built_in = kind.__module__.startswith("lit_adv.attacks.")
    return f"lit_adv.{kind.__name__}" if built_in else f"{kind.__module__}.{kind.__qualname__}"


def init_args(instance: object) -> dict[str, Any]:
    """The constructor's arguments, read from the attributes of the same names."""
    parameters = inspect.signature(type(instance)).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD]
    if lost := [name for name in names if not hasattr(instance, name)]:
        raise InputError(
            f"{type(instance).__name__} must keep '{lost[0]}' as an attribute, so that runs can record it."
        )
    return {name: plain(getattr(instance, name)) for name in names}


def plain(value: Any) -> Any:
    """A setting as it stands in YAML. A model becomes its name, never its weights."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "as_setting"):
        return value.as_setting()
    if inspect.isroutine(value):
        return value.__name__
    if isinstance(value, nn.Module):
        return type(value).__name__
    return {"class_path": class_path(type(value)), "init_args": init_args(value)}
