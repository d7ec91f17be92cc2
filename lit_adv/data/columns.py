"""Which of a table's columns, an archive's arrays or an item's keys hold the images and the labels."""

from collections.abc import Collection, Sequence

from lit_adv.core.errors import InputError
from lit_adv.data.catalog import PREDICTED
from lit_adv.data.splits import split_in, words

# Titles without punctuation or a split's name, best first.
IMAGES = ("image", "images", "img", "imgs", "pixelvalues", "x", "input", "inputs", "data")
LABELS = ("label", "labels", "finelabel", "y", "class", "classid", "category", "target", "targets")
TARGET_CLASSES = ("targetclass", "targetclasses", "targetedlabel", "targetlabel")


def titled(names: Collection[str], titles: Sequence[str]) -> str | None:
    """The name with the best of the titles."""
    plain = {"".join(word for word in words(name) if not split_in(word)): name for name in reversed(list(names))}
    return next((plain[title] for title in titles if title in plain), None)


def image_column(candidates: Collection[str], names: Collection[str], where: object) -> str:
    if found := next(iter(candidates)) if len(candidates) == 1 else titled(candidates, IMAGES):
        return found
    if candidates:
        raise InputError(f"{where} has images in {', '.join(candidates)}. Name the one to attack 'image'.")
    raise InputError(f"{where} holds no images; it has {', '.join(names) or 'nothing'}.")


def label_column(
    names: Collection[str], declared: Collection[str], possible: Collection[str], wanted: str | None, where: object
) -> str | None:
    """`declared` are known to hold classes, and `possible` ones could. Without any, there are no labels."""
    if wanted == PREDICTED:
        return None
    if wanted:
        if wanted not in names:
            raise InputError(f"--data.labels {wanted} is no file, and {where} has only {', '.join(names)}.")
        return wanted
    only = next(iter(declared)) if len(declared) == 1 else None
    if found := titled(names, LABELS[:2]) or only or titled(declared or names, LABELS):
        return found
    if unsure := declared or possible:
        raise InputError(
            f"{where} does not say which of {', '.join(unsure)} holds the labels. "
            f"Name it with --data.labels, or do without them with --data.labels {PREDICTED}."
        )
    return None
