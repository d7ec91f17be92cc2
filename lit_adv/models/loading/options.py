"""The options that follow a model's name, as in `:size=32:key=ema`."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args
from urllib.parse import unquote

from lit_adv.core.errors import InputError, suggest
from lit_adv.models.outputs import Output
from lit_adv.models.preprocessing import Size, as_size

OPTION = re.compile(r":(\w+)=([^:]*)")
MAX_SIDE = 8192


@dataclass(frozen=True)
class Options:
    name: str | None = None
    key: str | None = None
    ignore: tuple[str, ...] = ()
    size: Size | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channels: int | None = None
    bgr: bool | None = None
    offset: int | None = None
    output: Output | None = None
    prompt: str | None = None

    @property
    def declared(self) -> frozenset[str]:
        """Those of `Classifier.assumed` that these options settle."""
        settled = {"size": self.size, "statistics": self.mean and self.std}
        return frozenset(what for what, value in settled.items() if value)


def parse_options(typed: str) -> Options:
    values: dict[str, object] = {}
    for key, text in OPTION.findall(typed):
        if key not in _READERS:
            hint = suggest(key, _READERS) or f" The options are {', '.join(_READERS)}."
            raise InputError(f"In {typed}, '{key}' is not an option.{hint}")
        if key in values:
            raise InputError(f"In {typed}, '{key}' is given twice.")
        read, wanted = _READERS[key]
        try:
            values[key] = read(text)
        except (ValueError, KeyError):
            raise InputError(f"In {typed}, '{key}={text}' must be {wanted}.") from None
    return Options(**values)  # type: ignore[arg-type]


def escaped(text: str) -> str:
    """The text as an option's value, in which a colon would start the next option."""
    return text.replace("%", "%25").replace(":", "%3A")


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _text(text: str) -> str:
    _require(text.strip())
    return unquote(text)


def _prompt(text: str) -> str:
    _require("{}" in text)
    return unquote(text)


def _count(text: str) -> int:
    _require(text.isdecimal())
    return int(text)


def _size(text: str) -> Size:
    lengths = [_count(each) for each in re.split("[x×]", text)]
    _require(len(lengths) <= 2 and all(0 < each <= MAX_SIDE for each in lengths))
    return as_size(lengths[0], lengths[-1])


def _per_channel(text: str) -> tuple[float, ...]:
    values = [float(each) for each in re.split("[/,]", text)]
    _require(len(values) in (1, 3) and all(map(math.isfinite, values)))
    return tuple((values * 3)[:3])


def _positive_per_channel(text: str) -> tuple[float, ...]:
    _require(min(values := _per_channel(text)) > 0)
    return values


_READERS: dict[str, tuple[Callable[[str], object], str]] = {
    "name": (_text, "some text"),
    "key": (_text, "the name of a network in the checkpoint"),
    "ignore": (lambda text: tuple(map(_text, text.split("/"))), "layer names, as in aux/projector"),
    "size": (_size, f"N or HxW, from 1 to {MAX_SIDE}"),
    "mean": (_per_channel, "one number or R/G/B"),
    "std": (_positive_per_channel, "one positive number or R/G/B"),
    "channels": ({"1": 1, "3": 3}.__getitem__, "1 or 3"),
    "bgr": ({"true": True, "false": False}.__getitem__, "true or false"),
    "offset": (_count, "a whole number"),
    "output": ({each: each for each in get_args(Output)}.__getitem__, f"one of {', '.join(get_args(Output))}"),
    "prompt": (_prompt, "a sentence with {} for the class"),
}
