"""Measures how image classifiers stand up to adversarial examples."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from lit_adv.core.errors import InputError as InputError
from lit_adv.core.errors import RunError as RunError
from lit_adv.core.startup import collector_paused

if TYPE_CHECKING:
    from lit_adv.exports import *  # noqa: F403


def __getattr__(name: str) -> object:
    """The exports load at their first use, so that a command that needs no torch starts without it."""
    if name != "__all__" and (name.startswith("_") or find_spec(f"{__name__}.{name}")):
        raise AttributeError(f"module 'lit_adv' has no attribute '{name}'")
    with collector_paused():
        return getattr(import_module("lit_adv.exports"), name)


def __dir__() -> list[str]:
    return list(import_module("lit_adv.exports").__all__)
