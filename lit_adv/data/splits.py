"""Telling a data set's splits apart, so that training images are never mixed into a test."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn, TypeVar

from lit_adv.core.errors import InputError

T = TypeVar("T")
_SPLITS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "t10k"), "test"),
}
# What may stand beside a split in a folder's name. With any other word it is a class, such as a bullet train.
_FILLERS = {"set", "data", "images", "imgs", "img", "split", "seg"}


def words(name: str) -> list[str]:
    return re.findall(r"t10k|[a-z]+", name.lower())


def split_in(name: str) -> str | None:
    """The split that some word of a file's or an array's name stands for."""
    return next((_SPLITS[word] for word in words(name) if word in _SPLITS), None)


def split_of(folder: str) -> str | None:
    """The split that a folder's whole name stands for."""
    return split_in(folder) if len(set(words(folder)) - _FILLERS) == 1 else None


def refuse_splits(where: Path, splits: Sequence[str]) -> NoReturn:
    advised = next((name for wanted in ("test", "val") for name in splits if split_in(name) == wanted), splits[-1])
    raise InputError(f"{where} holds the splits {', '.join(splits)}. Choose one, as with --data.split {advised}.")


def choose_split(splits: Mapping[str, T], wanted: str | None, where: Path, default: str | None = None) -> T:
    """The split that was asked for, under any of its spellings. Else the only one, or the default. '' names none."""
    name = wanted or default or ""
    found = [key for key in splits if key == name] or [key for key in splits if split_of(key) == (split_of(name) or 0)]
    if len(found) == 1:
        return splits[found[0]]
    if wanted:
        known = f" It has {', '.join(sorted(filter(None, splits)))}." if any(splits) else ""
        raise InputError(f"{where} has no split named '{wanted}'.{known}")
    if len(splits) > 1:
        refuse_splits(where, sorted(key or "(unnamed)" for key in splits))
    return next(iter(splits.values()))
