"""Finding one network's weights among all that a checkpoint holds, and putting them into a module."""

import argparse
import re
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from lit_adv.core.errors import InputError, some
from lit_adv.models.loading.options import Options
from lit_adv.models.loading.unpickling import NEVER_RUN, Inert, read_checkpoint

#: Values by their dotted path.
Entries = dict[str, object]

# Any other layer that the module lacks may be part of the prediction, such as a norm or a further block.
_TRAINING_ONLY = re.compile(
    r"aux|proj|head|classifier|predictor|decoder|discriminator|loss|criterion|metric|teacher|(^|_)ema|queue|n_averaged"
    r"|^total_(ops|params)$",
    re.IGNORECASE,
)


class Checkpoint:
    def __init__(self, path: Path, options: Options) -> None:
        self.path = path
        self.options = options
        self.entries: Entries = dict(_flatten(read_checkpoint(path), "", {}))
        if not any(isinstance(value, Tensor) for value in self.entries.values()):
            raise InputError(f"{path} holds no weights. {NEVER_RUN}")

    def below(self, prefix: str) -> Entries:
        return {key.removeprefix(prefix): value for key, value in self.entries.items() if key.startswith(prefix)}

    def locate(self, keys: Collection[str], architecture: str) -> str:
        """The prefix before the network's `keys`, such as DataParallel's or a LightningModule's."""
        wanted = {_uncompiled(key) for key in keys}
        votes = Counter(
            key[:start]
            for key, value in self.entries.items()
            if isinstance(value, Tensor)
            for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
            if key[start:].removesuffix("_orig") in wanted or key[start:] in wanted
        )
        if not votes:
            found = some([key for key, value in self.entries.items() if isinstance(value, Tensor)])
            raise self.misfit(architecture, f"it has {found}, where {some(list(keys))} belong")
        # Not only the best, because a moving average may leave out the buffers.
        best = max(votes.values())
        prefixes = [prefix for prefix, count in votes.items() if count == best or count > max(best, len(wanted)) / 2]
        return self._choose(_labelled(prefixes), wanted)

    def _choose(self, prefixes: dict[str, str], keys: Collection[str]) -> str:
        listed = ", ".join(label for label in prefixes if label)
        if key := self.options.key:
            matches = (
                [prefix for label, prefix in prefixes.items() if key == label]
                or [prefix for prefix in prefixes.values() if f".{key}." in f".{prefix}"]
                or [prefix for label, prefix in prefixes.items() if key in label]
            )
            if not matches:
                raise InputError(f"{self.path} has no network '{key}'. It holds {listed or 'only one'}.")
        else:
            matches = list(prefixes.values())
        first, *others = matches
        if not all(_equal(self.entries.get(first + k), self.entries.get(each + k)) for each in others for k in keys):
            example = next(label for label, prefix in prefixes.items() if prefix == others[-1])
            raise InputError(f"{self.path} holds several networks: {listed}. Choose one, as in ':key={example}'.")
        return first

    def fill(self, network: nn.Module, prefix: str, architecture: str, used: Collection[str] = ()) -> None:
        """Load every weight. `used` are the entries that have found a place outside the network."""
        own = network.state_dict(keep_vars=True)
        spelling = {_uncompiled(key): key for key in own}
        given = _unpruned(self.below(prefix), spelling)
        state = OrderedDict((spelling.get(key, key), value) for key, value in given.items() if prefix + key not in used)
        # Quantised layers read their format's version from this.
        state._metadata = getattr(own, "_metadata", None)  # type: ignore[attr-defined]
        try:
            missing, extra = network.load_state_dict(state, strict=False)
        except (RuntimeError, KeyError) as error:
            reasons = str(error).splitlines()
            hint = " If it was trained at another size, add :size=N." if "pos_embed" in str(error) else ""
            raise self.misfit(architecture, reasons[len(reasons) > 1].strip().rstrip("."), hint) from error
        # safetensors keeps only one name of a tied weight.
        loaded = {id(value) for key, value in own.items() if key not in missing}
        if missing := [key for key in missing if id(own.get(key)) not in loaded and "num_batches_tracked" not in key]:
            raise self.misfit(architecture, f"it has no {some(missing)}")
        spare = _training_only(state, own)
        extra = [key for key in extra if isinstance(state.get(key), Tensor) and _layer(key) not in spare]
        if extra := [key for key in extra if not self.is_ignored(key)]:
            layer = extra[0].rpartition(".")[0] or extra[0]
            hint = f" If only training used that, add ':ignore={layer}'."
            raise self.misfit(architecture, f"it also has {some(extra)}", hint)

    def is_ignored(self, key: str) -> bool:
        return any(f".{layer}." in f".{key}." for layer in self.options.ignore)

    def misfit(self, architecture: str, reason: str, hint: str = "") -> InputError:
        return InputError(f"{self.path} does not fit {architecture}: {reason}.{hint}")


def _layer(key: str) -> str:
    return key.partition(".")[0]


def _training_only(state: Entries, own: Entries) -> set[str]:
    """The module's missing layers that are named as such, or that read its head's features and lead elsewhere."""

    def matrices(entries: Entries, layers: Collection[str]) -> list[Tensor]:
        values = (value for key, value in entries.items() if _layer(key) in layers)
        return [value for value in values if isinstance(value, Tensor) and value.ndim == 2]

    layers = set(map(_layer, own))
    widths = [head.shape[1] for head in matrices(own, layers)[-1:]]

    def is_side_head(layer: str) -> bool:
        found = matrices(state, [layer])
        return bool(found) and found[0].shape[1] in widths and len(found[-1]) not in widths

    return {layer for layer in set(map(_layer, state)) - layers if _TRAINING_ONLY.search(layer) or is_side_head(layer)}


def _flatten(value: object, path: str, seen: dict[int, object]) -> Iterator[tuple[str, object]]:
    if isinstance(value, Inert) and (numbers := value.as_numbers()) is not None:
        value = numbers.item() if numbers.size == 1 else numbers.tolist()
    children = None if path.endswith("_extra_state") else _children(value)
    if children is None:
        yield _uncompiled(path), value
    elif id(value) not in seen:
        seen[id(value)] = value
        for key, child in children.items():
            yield from _flatten(child, f"{path}.{key}" if path else str(key), seen)
        # A layer that is used twice has its weights under both names.
        if _module_state(value):
            del seen[id(value)]


def _children(value: object) -> Mapping[object, object] | None:
    if state := _module_state(value):
        return {**state["_parameters"], **state["_buffers"], **state["_modules"]}
    if isinstance(value, Inert):
        return {**value, **(value.state if isinstance(value.state, dict) else {})}
    if isinstance(value, argparse.Namespace):
        return dict(vars(value).items())
    if isinstance(value, list | tuple) and any(isinstance(each, dict) for each in value):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else None


def _module_state(value: object) -> dict[str, dict[object, object]] | None:
    """The attributes of a module that was saved whole."""
    state = value.state if isinstance(value, Inert) else None
    return state if isinstance(state, dict) and {"_parameters", "_buffers", "_modules"} <= state.keys() else None


def _uncompiled(key: str) -> str:
    return key.replace("_orig_mod.", "")


def _unpruned(state: Entries, wanted: Collection[str]) -> Entries:
    """With `torch.nn.utils.prune`'s masks applied, wherever the module has plain weights."""
    for key in wanted:
        weight, mask = state.get(f"{key}_orig"), state.get(f"{key}_mask")
        if isinstance(weight, Tensor) and isinstance(mask, Tensor) and key not in state:
            state[key] = weight * mask
            del state[f"{key}_orig"], state[f"{key}_mask"]
    return state


def _labelled(prefixes: list[str]) -> dict[str, str]:
    """Each prefix under a name that leaves out the start that all share."""
    paths = [prefix.split(".")[:-1] for prefix in prefixes]
    while min(map(len, paths)) > 1 and len({path[0] for path in paths}) == 1:
        paths = [path[1:] for path in paths]
    unnamed = "main" if len(paths) > 1 else ""
    return {".".join(path) or unnamed: prefix for path, prefix in zip(paths, prefixes, strict=True)}


def _equal(first: object, second: object) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first.dtype == second.dtype and torch.equal(first, second)
    return not isinstance(first, Tensor) and not isinstance(second, Tensor)
