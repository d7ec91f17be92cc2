"""Lets the cells of a sweep share each named model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar, cast

T = TypeVar("T")
_loaded: ContextVar[dict[tuple[object, str], object] | None] = ContextVar("loaded", default=None)


@contextmanager
def shared_models() -> Iterator[None]:
    """Inside this block a name loads once. Outside it every load reads its files anew."""
    outer = _loaded.get()
    token = _loaded.set({} if outer is None else outer)
    try:
        yield
    finally:
        _loaded.reset(token)


def shared(load: Callable[[str], T], name: str) -> T:
    loaded = _loaded.get()
    if loaded is None:
        return load(name)
    if (load, name) not in loaded:
        loaded[load, name] = load(name)
    return cast(T, loaded[load, name])
