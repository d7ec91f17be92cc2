"""The data's classes, and the way from the labels as written to their indices."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from timm.data import ImageNetInfo

from lit_adv.core.batch import UNKNOWN
from lit_adv.core.errors import InputError, some, suggest
from lit_adv.data.catalog import Catalog
from lit_adv.data.images import name_key
from lit_adv.data.label_file import WNID, Label

IMAGENET_CLASSES = 1000
# A larger label is an identifier, and no class number.
_MOST_GUESSED = 100_000


@cache
def _imagenet() -> dict[str, str]:
    """Each wnid's name, in ImageNet's order."""
    info = ImageNetInfo()
    return dict(zip(info.label_names(), (text.split(",")[0] for text in info.label_descriptions()), strict=True))


def _loosely(name: str) -> str:
    return " ".join(name_key(name).replace("_", " ").casefold().split())


def _by_english_name(written: Sequence[str]) -> list[str] | None:
    """ImageNet's wnids, with the written names in their places, if each is the name of one ImageNet class."""
    order, known = list(_imagenet()), [_loosely(name) for name in _imagenet().values()]
    keys = [_loosely(name) for name in written]
    if not set(keys) <= set(known):
        return None
    for name, key in zip(written, keys, strict=True):
        if known.count(key) > 1 or keys.count(key) > 1:
            raise InputError(f"The class name '{name}' is ambiguous in ImageNet. Name the classes by wnid or number.")
        order[known.index(key)] = name
    return order


def _order_for(own: list[str], outputs: int | None) -> list[str]:
    """Some of ImageNet's classes keep their places among its 1,000, for a model that has them all."""
    if outputs in (IMAGENET_CLASSES, None) and set(own) <= _imagenet().keys():
        return list(_imagenet())
    return (outputs == IMAGENET_CLASSES != len(own) and _by_english_name(own)) or own


class Classes:
    """The classes of a catalog.

    Args:
        listed: The names in the model's order, if the user gave them.
        outputs: How many classes the models have. It decides only where the labels can be read in several ways.
    """

    def __init__(self, catalog: Catalog, base: int, outputs: int | None, listed: Sequence[str] = ()) -> None:
        labels = {sample.label for sample in catalog.samples} - {None}
        written = sorted(label for label in labels if isinstance(label, str))
        numbers = [label for label in labels if isinstance(label, int)]
        if written and numbers and not listed:
            raise InputError(f"The labels mix class numbers with {some(written)}.")
        self.base = base
        own = written if len(written) == outputs else catalog.names or written
        #: Whether the data or the user says what the classes are. Otherwise their number is a model's, or a guess.
        self.are_named = bool(listed or own)
        if self.are_named:
            order = list(listed) or _order_for(own, outputs)
        elif outputs == IMAGENET_CLASSES:
            order = list(_imagenet())
        else:
            guessed = min(max(2, max(numbers, default=0) - base + 1), _MOST_GUESSED)
            order = [str(index) for index in range(outputs or guessed)]
        self.names = [_shown(name) for name in order]
        #: The names, but wnids where there are any: two of ImageNet's classes are called 'crane'.
        self.keys = [
            wnid.group() if (wnid := WNID.match(name)) and wnid.group() in _imagenet() else _shown(name)
            for name in order
        ]
        self._places: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(order):
            wnid = WNID.match(name)
            for key in {name, _loosely(name), _loosely(self.names[index]), wnid.group() if wnid else name}:
                self._places[key].append(index)

        # A number stands for a name where the order knows all those names, and else for its own place.
        declared = dict(enumerate(catalog.names, base)) if order != catalog.names else {}
        spelled = {number: str(number) for number in numbers} if listed else {}
        self._name_of: dict[int, str] = next(
            (names for names in (declared, spelled) if names and all(self._find(names.get(n, "")) for n in numbers)), {}
        )
        #: Whether labels that are off by one would be mended by another base.
        self.numbered = bool(numbers) and not self._name_of and not catalog.names

    def _find(self, name: str) -> list[int]:
        return self._places.get(name) or self._places.get(_loosely(name), [])

    def indices(self, labels: Sequence[Label | None], files: Sequence[str]) -> list[int]:
        return [self._index(label, file) for label, file in zip(labels, files, strict=True)]

    def _index(self, label: Label | None, file: str) -> int:
        if label is None:
            return UNKNOWN
        label = self._name_of.get(label, label) if isinstance(label, int) else label
        if isinstance(label, str):
            if len(places := self._find(label)) != 1:
                fault = "is listed twice" if places else f"is not among the classes ({some(self.names)})"
                raise InputError(
                    f"{file} has the class '{label}', which {fault}.{suggest(label, self.names) * (not places)}"
                )
            return places[0]
        if not 0 <= label - self.base < len(self.names):
            mends = 0 <= label - (1 - self.base) < len(self.names)
            whose = "classes" if self.are_named else "outputs of the models"
            raise InputError(
                f"{file} has class {label}, but the {len(self.names)} {whose} count from {self.base}."
                + (f" If the labels start at {1 - self.base}, use --data.label_base {1 - self.base}." if mends else "")
            )
        return label - self.base


def _shown(name: str) -> str:
    """Words, where the name is or begins with a wnid."""
    wnid = WNID.match(name)
    return (_imagenet().get(wnid.group()) or name[wnid.end() :].strip(" ,_-") or name) if wnid else name
