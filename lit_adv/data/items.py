"""Images and labels from a torch Dataset or DataLoader."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset, default_collate

from lit_adv.core.errors import InputError, first_line
from lit_adv.data.arrays import Spool, as_label, numbered, packed
from lit_adv.data.catalog import Catalog
from lit_adv.data.columns import IMAGES, LABELS, TARGET_CLASSES, image_column, label_column, titled
from lit_adv.data.label_file import Label
from lit_adv.data.samples import Sample, assign_ids

#: Ends a stream that would never end.
MAX_STREAM = 2_000_000
_WHERE = "The dataset"


@runtime_checkable
class Indexed(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> object: ...


class Parts(NamedTuple):
    """Of one item, or of a batch of them."""

    image: object
    label: object = None
    target: object = None


def parts_of(item: object, labels: str | None = None) -> Parts:
    """From an image, from (image, label[, target class]), or from a dict with such keys."""
    if isinstance(item, Mapping):
        keys = [key for key in item if isinstance(key, str)]
        pictures = [key for key in keys if isinstance(item[key], Image.Image) or getattr(item[key], "ndim", 0) > 2]
        image = titled(keys, IMAGES) or image_column(pictures, keys, _WHERE)
        aim = titled(keys, TARGET_CLASSES)
        others = [key for key in keys if key not in (image, aim)]
        label = label_column(others, (), [key for key in others if _is_whole(item[key])], labels, _WHERE)
        return Parts(item[image], item.get(label), item.get(aim))
    if isinstance(item, tuple | list) and item:
        # A third part is often a path or a box.
        return Parts(*item[:2], *(part for part in item[2:3] if _is_whole(part)))
    return Parts(item)


def _is_whole(value: object) -> bool:
    if isinstance(value, Tensor):
        return math.prod(value.shape[1:]) == 1 and not value.is_floating_point()
    return isinstance(value, int | np.integer)


def read_items(given: object, labels: str | None) -> Catalog:
    """Reads every item once, for its label. Only a stream's images are copied, to a temporary file."""
    dataset = given.dataset if isinstance(given, DataLoader) else given
    batches = given.batch_sampler if isinstance(given, DataLoader) else ()
    if isinstance(dataset, Indexed) and not isinstance(dataset, IterableDataset) and batches is not None:
        collate = (
            given.collate_fn if isinstance(given, DataLoader) and given.collate_fn is not default_collate else None
        )
        whole = not isinstance(given, DataLoader) or isinstance(given.sampler, DistributedSampler)
        indices = range(len(dataset)) if whole or _drops_last(given) else {i for batch in batches for i in batch}
        samples = [_indexed(partial(_item, dataset, collate, labels, int(index)), index) for index in sorted(indices)]
    elif isinstance(given, Iterable):
        samples = _streamed(given, labels)
    else:
        raise InputError(f"Images come from a Dataset, a DataLoader or a data module, not {type(given).__name__}.")
    if not samples:
        raise InputError("There are no images to attack.")
    assign_ids(samples)
    return Catalog(samples, labels, names=_class_names(dataset, labels), is_arrays=True)


def _drops_last(loader: object) -> bool:
    """Whether a loader covers its dataset but for a last batch, which shuffling would choose anew each time."""
    if not isinstance(loader, DataLoader) or not isinstance(loader.sampler, Sized):
        return False
    return loader.drop_last and len(loader.sampler) == len(loader.dataset)  # type: ignore[arg-type]


class _Item(NamedTuple):
    file: bytes
    label: Label | None
    target: Label | None


@contextmanager
def _reading(index: int) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    # The user's own code may raise anything.
    except Exception as error:
        raise InputError(f"Cannot read item {index} of the dataset: {first_line(error)}") from error


def _item(dataset: Indexed, collate: Callable[[list[object]], object] | None, labels: str | None, index: int) -> _Item:
    with _reading(index):
        item = dataset[index]
        (only,) = _unbatched(parts_of(collate([item]) if collate else item, labels), index, collate is not None)
    return only


def _unbatched(parts: Parts, index: int, batched: bool) -> Iterator[_Item]:
    where = f"Item {index} of the dataset"
    columns = [part.detach().cpu() if isinstance(part, Tensor) else part for part in parts]
    for row in range(len(columns[0])) if batched else (None,):  # type: ignore[arg-type]
        image, label, target = (part if row is None or part is None else part[row] for part in columns)  # type: ignore[index]
        if isinstance(image, Tensor):
            image = (image.float() if image.is_floating_point() else image).numpy()
        file = packed(image if isinstance(image, Image.Image) else np.asarray(image), where)
        yield _Item(file, as_label(label, where), as_label(target, where))


def _indexed(read: Callable[[], _Item], index: int) -> Sample:
    file, label, target = read()
    return Sample(numbered(index), partial(_read_again, read, zlib.crc32(file), index), label, target)


def _read_again(read: Callable[[], _Item], checksum: int, index: int) -> bytes:
    if zlib.crc32(file := read().file) != checksum:
        raise InputError(f"Item {index} of the dataset is another image each time. Leave out any random transform.")
    return file


def _streamed(stream: Iterable[object], labels: str | None) -> list[Sample]:
    classes: list[tuple[Label | None, Label | None]] = []
    in_batches = isinstance(stream, DataLoader) and stream.batch_sampler is not None

    def files() -> Iterator[bytes]:
        with _reading(0):
            items = iter(stream)
        while True:
            with _reading(len(classes)):
                if (item := next(items, None)) is None:
                    return
                parts = parts_of(item, labels)
                batched = in_batches or getattr(parts.image, "ndim", 0) == 4
                rows = list(_unbatched(parts, len(classes), batched))
            classes.extend(row[1:] for row in rows)
            if len(classes) > MAX_STREAM:
                raise InputError(f"The dataset is over the limit of {MAX_STREAM:,} images for a stream. Does it end?")
            yield from (row.file for row in rows)

    return [Sample(numbered(index), read, *classes[index]) for index, read in enumerate(Spool().fill(files()))]


def _class_names(dataset: object, labels: str | None) -> list[str]:
    """As torchvision's data sets and those of `datasets` declare them."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        names = getattr(features.get(labels or titled(features, LABELS)), "names", ())
    else:
        names = () if getattr(dataset, "target_transform", None) else getattr(dataset, "classes", ())
    # ImageNet's are tuples of synonyms.
    return [str(name[0] if isinstance(name, tuple) else name) for name in names] if isinstance(names, Sequence) else []
