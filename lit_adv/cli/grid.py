"""A sweep file, and the cells that it spans."""

import dataclasses
import hashlib
import inspect
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import TypedDict, cast, get_args, get_origin

from pydantic import JsonValue

from lit_adv.attacks.base import Attack
from lit_adv.cli.arguments import attack_class, read_yaml
from lit_adv.core.errors import InputError, suggest
from lit_adv.core.settings import class_path
from lit_adv.reporting.metrics import Metric
from lit_adv.reporting.runs import value_text

MAX_CELLS = 10_000
Settings = dict[str, JsonValue]


class Sweep(TypedDict):
    description: str
    attacks: list[JsonValue]
    surrogates: list[JsonValue]
    model: Settings
    grid: Settings
    data: Settings
    eval: Settings
    trainer: Settings
    metrics: list[Metric]


_SECTIONS = {name: cast(type, get_origin(kind) or kind) for name, kind in Sweep.__annotations__.items()}


@dataclasses.dataclass
class Cell:
    #: The run folder's name.
    name: str
    class_path: str
    settings: Settings
    label: str | None

    @property
    def title(self) -> str:
        """The name without its hash."""
        return self.name.rpartition("-")[0]

    @property
    def without_seed(self) -> str:
        return json.dumps([self.class_path, self.label, self.settings | {"seed": None}], sort_keys=True, default=str)


def read_sweep(path: Path) -> Sweep:
    """The file's sections, each present and of the right kind."""
    loaded = read_yaml(path)
    if not isinstance(loaded, dict) or not loaded.get("attacks"):
        raise InputError(f"{path} is not a sweep: it needs a list of 'attacks'.")
    for key, value in loaded.items():
        if key not in _SECTIONS:
            raise InputError(f"{path} has an unknown section '{key}'.{suggest(str(key), _SECTIONS)}")
        if value is not None and not isinstance(value, _SECTIONS[key]):
            raise InputError(f"In {path}, '{key}' must be a {_SECTIONS[key].__name__}.")
    sweep = cast(Sweep, {key: loaded.get(key) or kind() for key, kind in _SECTIONS.items()})
    for metric in sweep["metrics"]:
        if metric not in get_args(Metric):
            raise InputError(f"{path} has an unknown metric '{metric}'. Choose from {', '.join(get_args(Metric))}.")
    return sweep


def cells(sweep: Sweep, overrides: Settings) -> list[Cell]:
    """Every combination. Shared settings and `overrides` go to the attacks that have them."""
    entries = [_entry(entry) for entry in sweep["attacks"]]
    known = {name for kind, _ in entries for name in _setting_names(kind)}
    for name in (*sweep["model"], *sweep["grid"], *overrides):
        if name not in known:
            raise InputError(f"No attack in the sweep has a setting '{name}'.{suggest(str(name), known)}")
    found: list[Cell] = []
    for kind, entry in entries:
        for cell in _cells(kind, entry, sweep, overrides):
            found.append(cell)
            if len(found) > MAX_CELLS:
                raise InputError(f"The sweep is over the limit of {MAX_CELLS} cells.")
    name, count = Counter(cell.name for cell in found).most_common(1)[0]
    if count > 1:
        raise InputError(f"The sweep lists the cell {name} twice.")
    return found


def _entry(entry: JsonValue) -> tuple[type[Attack], Settings]:
    entry = {"attack": entry} if isinstance(entry, str) else entry
    if not isinstance(entry, dict) or not isinstance(name := entry.get("attack"), str):
        raise InputError(f"Each of 'attacks' is a name, or settings with the key 'attack'; {entry} is neither.")
    return attack_class(name), {key: value for key, value in entry.items() if key != "attack"}


def _setting_names(kind: type[Attack]) -> list[str]:
    return list(inspect.signature(kind).parameters)


def _cells(kind: type[Attack], entry: Settings, sweep: Sweep, overrides: Settings) -> Iterator[Cell]:
    names, attack = _setting_names(kind), kind.__name__
    own = {key: value for key, value in entry.items() if key not in ("label", "grid")}
    own_grid = entry.get("grid") or {}
    if not isinstance(own_grid, dict):
        raise InputError(f"The grid of {attack} must map settings to lists.")
    for name in (*own, *own_grid):
        if name not in names:
            raise InputError(f"{attack} has no setting '{name}'.{suggest(str(name), names)}")
    shared_axes: Settings = (
        {"surrogate": sweep["surrogates"], **sweep["grid"]} if sweep["surrogates"] else sweep["grid"]
    )
    given = {name: values for name, values in shared_axes.items() if name in names and name not in own} | own_grid
    for name, values in given.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"In a grid, '{name}' must be a list of values.")
    axes = {name: values for name, values in given.items() if isinstance(values, list) and name not in overrides}
    label = None if entry.get("label") is None else str(entry["label"])
    for point in product(*axes.values()):
        distinct = own | dict(zip(axes, point, strict=True))
        settings = {name: value for name, value in (sweep["model"] | distinct | overrides).items() if name in names}
        yield Cell(_folder_name(attack, distinct), class_path(kind), settings, label)


def _folder_name(attack: str, settings: Settings) -> str:
    """Readable, safe, and the same whatever else the sweep holds."""
    words = [
        attack,
        *(value_text(n, v) if n == "surrogate" else f"{n}-{value_text(n, v)}" for n, v in settings.items()),
    ]
    digest = hashlib.sha256(json.dumps([attack, settings], sort_keys=True, default=str).encode()).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', '_'.join(words))[:80]}-{digest[:6]}"
