"""From the labels as written to the indices of a model's outputs."""

from collections.abc import Sequence
from functools import cache

from timm.data import ImageNetInfo

from lit_adv.core.batch import UNKNOWN
from lit_adv.core.errors import InputError, some
from lit_adv.data.label_file import Label
from lit_adv.data.layouts import PREDICTED, Catalog


@cache
def _imagenet() -> tuple[list[str], list[str]]:
    info = ImageNetInfo()
    return list(info.label_names()), [text.split(",")[0] for text in info.label_descriptions()]


def _by_english_name(written: Sequence[str]) -> list[str] | None:
    """ImageNet's wnids, with the written names in their places, if each is the name of one ImageNet class."""
    wnids, names = _imagenet()
    order, known = list(wnids), [name.casefold() for name in names]
    keys = [name.replace("_", " ").casefold() for name in written]
    if not set(keys) <= set(known):
        return None
    for name, key in zip(written, keys, strict=True):
        if known.count(key) > 1 or keys.count(key) > 1:
            raise InputError(f"The class name '{name}' is ambiguous in ImageNet. Name the classes by wnid or number.")
        order[known.index(key)] = name
    return order


class Classes:
    """The classes of a catalog, for a model with `outputs` logits (None where there is no model)."""

    def __init__(self, catalog: Catalog, base: int, outputs: int | None) -> None:
        labels = {sample.label for sample in catalog.samples} - {None}
        written = sorted(label for label in labels if isinstance(label, str))
        self.numbered = len(written) < len(labels)
        self.base = base
        if written and self.numbered:
            raise InputError(f"The labels from {catalog.origin} mix class numbers with {some(written)}.")
        wnids, imagenet_names = _imagenet()
        if outputs in (1000, None) and set(written) <= set(wnids):
            self.order, self.names = wnids, imagenet_names
        elif outputs == 1000 != len(written) and (spelled := _by_english_name(written)):
            self.order, self.names = spelled, imagenet_names
        elif written and outputs not in (len(written), None):
            raise InputError(
                f"The labels name {len(written)} classes ({some(written)}), but the surrogate has {outputs} outputs. "
                f"Use a model with one output per class, or --data.labels {PREDICTED} if these are not classes."
            )
        else:
            self.order = written
            self.names = written or [str(index) for index in range(outputs or 0)]
        self._indices = {name: index for index, name in enumerate(self.order)}

    def indices(self, labels: Sequence[Label | None], files: Sequence[str]) -> list[int]:
        return [self._index(label, file) for label, file in zip(labels, files, strict=True)]

    def _index(self, label: Label | None, file: str) -> int:
        if label is None:
            return UNKNOWN
        if isinstance(label, str):
            if label not in self._indices:
                raise InputError(f"{file} has the class '{label}', which is not among the labels.")
            return self._indices[label]
        if not 0 <= label - self.base < len(self.names):
            mends = 0 <= label - (1 - self.base) < len(self.names)
            raise InputError(
                f"{file} has class {label}, but the surrogate's {len(self.names)} outputs count from {self.base}."
                + (f" If the labels start at {1 - self.base}, use --data.label_base {1 - self.base}." if mends else "")
            )
        return label - self.base
