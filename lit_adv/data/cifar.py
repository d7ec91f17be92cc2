"""CIFAR-10 and CIFAR-100, in the pickles that torchvision downloads."""

import pickle
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from torchvision.datasets import CIFAR10, CIFAR100

from lit_adv.core.errors import InputError, first_line
from lit_adv.data.arrays import array_samples
from lit_adv.data.catalog import Catalog, Request
from lit_adv.data.columns import label_column
from lit_adv.data.splits import choose_split


def cifar_kind(path: Path) -> type[CIFAR10] | None:
    """The data set whose test batch this file is. CIFAR-100 calls its own just 'test'."""
    if path.name == CIFAR100.test_list[0][0] and path.with_name(CIFAR100.meta["filename"]).exists():
        return CIFAR100
    return CIFAR10 if path.name == CIFAR10.test_list[0][0] else None


def read_cifar(test_batch: Path, request: Request) -> Catalog:
    kind = cifar_kind(test_batch) or CIFAR10
    files = choose_split({"train": kind.train_list, "test": kind.test_list}, request.split, test_batch.parent, "test")
    images: list[np.ndarray] = []
    labels: list[object] = []
    for name, _ in files:
        batch = _unpickled(path := test_batch.with_name(name))
        column = label_column(batch, {"fine_labels"} & batch.keys(), (), request.labels, path)
        if "data" not in batch or batch["data"].shape[1:] != (3 * 32 * 32,):
            raise InputError(f"{path} has no 'data' with 3,072 values an image, so it is no CIFAR batch.")
        images.append(batch["data"].reshape(-1, 3, 32, 32))
        labels += batch[column].tolist() if column else [None] * len(batch["data"])
    meta = test_batch.with_name(kind.meta["filename"])
    names: object = _unpickled(meta).get(f"{column[:-1]}_names", []) if column and meta.exists() else []
    samples = array_samples((image for batch in images for image in batch), labels, test_batch.with_name(files[0][0]))
    return Catalog(samples, request.labels, names=np.asarray(names).astype(str).tolist(), is_arrays=True)


class _Recorded:
    """Stands in for NumPy's constructors, and only notes what they would have been given."""

    def __init__(self, *arguments: object) -> None:
        self.arguments, self.state = arguments, ()

    def __setstate__(self, state: tuple[()]) -> None:
        self.state = state


class _DataOnly(pickle.Unpickler):
    """torchvision's reader runs whatever a pickle names, and so takes only files with the published checksums."""

    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: text.encode("latin1")
        if module.partition(".")[0] == "numpy" and name in ("ndarray", "dtype", "_reconstruct", "_frombuffer"):
            return _Recorded
        raise pickle.UnpicklingError(f"it names {module}.{name}, and code in a data file is never run.")


def _unpickled(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file:
            return dict(_arrays(_DataOnly(file, encoding="latin1").load()))
    # A damaged pickle may raise anything.
    except Exception as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from error


def _arrays(batch: dict[str | bytes, object]) -> Iterator[tuple[str, np.ndarray]]:
    for key, value in batch.items():
        name = key.decode() if isinstance(key, bytes) else key
        if isinstance(value, list):
            yield name, np.array(value)
        elif isinstance(value, _Recorded):
            yield name, _array(*value.state[1:]) if value.state else _array_from_buffer(*value.arguments)  # type: ignore[arg-type, call-arg]


def _array(shape: tuple[int, ...], dtype: _Recorded, fortran_order: bool, content: str | bytes) -> np.ndarray:
    raw = content.encode("latin1") if isinstance(content, str) else content
    return np.frombuffer(raw, str(dtype.arguments[0])).reshape(shape, order="F" if fortran_order else "C")


def _array_from_buffer(content: bytes, dtype: _Recorded, shape: tuple[int, ...], order: str) -> np.ndarray:
    return _array(shape, dtype, order == "F", content)
