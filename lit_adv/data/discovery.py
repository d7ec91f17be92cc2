"""From `--data.root` to a catalog, whichever form the data has."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from lit_adv.core.errors import InputError, some
from lit_adv.core.files import REPORT_MARKER
from lit_adv.data.catalog import PREDICTED, Catalog, Request
from lit_adv.data.cifar import cifar_kind, read_cifar
from lit_adv.data.images import find_files, find_images
from lit_adv.data.layouts import joined, labelled_by_layout
from lit_adv.data.mnist import IMAGES_FILE, read_mnist
from lit_adv.data.npz import read_npz
from lit_adv.data.samples import Sample, assign_ids
from lit_adv.data.splits import choose_split, split_in, words

Reader = Callable[[Request], Catalog]


def discover(request: Request) -> Catalog:
    root = request.root
    if not root.exists():
        raise InputError(f"--data.root {root} does not exist.")
    if (root / REPORT_MARKER).exists():
        raise InputError(f"--data.root {root} holds a report, whose pictures would be taken for inputs.")
    images = find_images(root) if root.is_dir() else {}
    catalog = _from_images(request, images) if images else _from_stored(request)
    if not catalog.samples:
        raise InputError(f"Found no images in {root}.")
    if request.labels == PREDICTED:
        unlabelled = [replace(sample, label=None) for sample in catalog.samples]
        catalog = replace(catalog, samples=unlabelled, labels=PREDICTED, names=[])
    assign_ids(catalog.samples)
    return catalog


def _label_file(request: Request) -> Path:
    path = Path(request.labels or "").expanduser()
    return request.root / path if not path.exists() and (request.root / path).exists() else path


def _from_images(request: Request, images: dict[str, Path]) -> Catalog:
    if request.split:
        folder = _split_folder(request, images)
        labels = request.labels if request.labels in (None, PREDICTED) else str(_label_file(request))
        return _from_images(replace(request, root=folder, labels=labels, split=None), find_images(folder))
    if all(name.lower().startswith("images/") for name in images):
        images = {name.partition("/")[2]: path for name, path in images.items()}
    samples = [Sample(name, path) for name, path in images.items()]
    if request.labels:
        found = Catalog(samples)
        return found if request.labels == PREDICTED else joined(found, _label_file(request), request)
    catalog = labelled_by_layout(request, samples)
    if catalog.samples[0].label is None and (stored := _stored(find_files(request.root), beside_images=True)):
        raise InputError(
            f"{request.root} holds both {some(list(map(str, stored)))} and loose images, such as {samples[0].file}. "
            f"Give the former as --data.root, or take the latter with --data.labels {PREDICTED}."
        )
    return catalog


def _split_folder(request: Request, images: Iterable[str]) -> Path:
    """The shallowest folder of the split's name."""
    folders = {Path(name).parent for name in images}
    above = sorted({each for folder in folders for each in (folder, *folder.parents)}, key=lambda path: len(path.parts))
    level = next((len(path.parts) for path in above if path.name == request.split or split_in(path.name)), 1)
    splits = {path.name: path for path in above if len(path.parts) == level}
    return request.root / choose_split(splits, request.split, request.root)


def _from_stored(request: Request) -> Catalog:
    root = request.root
    readers = _stored(find_files(root) if root.is_dir() else [root])
    if not readers:
        raise InputError(
            f"Found no images in {root}. --data.root takes a folder of images, parquet files, an .npz file, "
            "or MNIST's or CIFAR's files as torchvision stores them."
        )
    if len(readers) > 1:
        raise InputError(f"{root} holds several data sets: {some(list(map(str, readers)))}. Give one as --data.root.")
    (read,) = readers.values()
    if request.labels and request.labels != PREDICTED and (table := _label_file(request)).is_file():
        unlabelled = read(replace(request, labels=PREDICTED))
        return joined(unlabelled, table, request)
    return read(request)


def _stored(found: Iterable[Path], beside_images: bool = False) -> dict[Path, Reader]:
    """The data sets in files of their own. An .npz file may hold anything, so it counts only if there is no other."""
    files = sorted(found)
    idx: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for path in files:
        if match := IMAGES_FILE.fullmatch(path.name):
            idx[path.parent, " ".join(word for word in words(match[1]) if not split_in(word))].append(path)
    readers: dict[Path, Reader] = {paths[0]: partial(read_mnist, paths) for paths in idx.values()}
    readers |= {path: partial(read_cifar, path) for path in files if cifar_kind(path)}
    if tables := [path for path in files if path.suffix.lower() == ".parquet"]:
        from lit_adv.data.parquet import holds_images, read_parquet  # pyarrow is slow to import

        if not beside_images or holds_images(tables[0]):
            readers[tables[0]] = partial(read_parquet, tables)
    if readers or beside_images:
        return readers
    return {path: partial(read_npz, path) for path in files if path.suffix.lower() == ".npz"}
