"""MNIST and its relatives, in the IDX files that torchvision downloads."""

import gzip
import re
import tempfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor
from torchvision.datasets import mnist

from lit_adv.core.errors import InputError, first_line
from lit_adv.data.arrays import array_samples
from lit_adv.data.catalog import PREDICTED, Catalog, Request
from lit_adv.data.splits import choose_split, split_in

IMAGES_FILE = re.compile(r"(.*)images([-.])idx3-ubyte(\.gz)?")
MAX_BYTES = 2**30
_NAMED = {"FashionMNIST": mnist.FashionMNIST.classes, "KMNIST": mnist.KMNIST.classes}


def read_mnist(files: Sequence[Path], request: Request) -> Catalog:
    # torchvision keeps each file both packed and unpacked.
    packed_first = sorted(files, key=lambda path: path.suffix != ".gz")
    path = choose_split({split_in(each.name) or "": each for each in packed_first}, request.split, request.root, "test")
    images = _read(path, mnist.read_image_file)
    labels = None if request.labels == PREDICTED else _read(_labels_beside(path), mnist.read_label_file)
    digits = [] if labels is None or labels.max(initial=0) > 9 else list("0123456789")
    names = _NAMED.get(path.absolute().parent.parent.name, digits)
    return Catalog(array_samples(images, labels, path), names=list(names), is_arrays=True)


def _labels_beside(images: Path) -> Path:
    name = IMAGES_FILE.sub(r"\1labels\2idx1-ubyte", images.name)
    for path in (images.with_name(name), images.with_name(f"{name}.gz")):
        if path.exists():
            return path
    raise InputError(f"{images} has no {name} beside it. To do without labels, use --data.labels {PREDICTED}.")


def _read(path: Path, read: Callable[[str], Tensor]) -> np.ndarray:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file, tempfile.TemporaryDirectory() as folder:
            with (unpacked := Path(folder, "idx")).open("wb") as copy:
                while copy.write(file.read(2**20)):
                    if copy.tell() > MAX_BYTES:
                        raise OSError(f"it is over the limit of {MAX_BYTES // 2**30} GiB.")
            return read(str(unpacked)).numpy()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from error
    except (AssertionError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot read {path}: it is cut short, or is no IDX file.") from error
