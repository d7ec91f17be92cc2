"""NumPy's archives of arrays, read one image at a time."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np

from lit_adv.core.errors import InputError, first_line
from lit_adv.data.arrays import array_samples, is_image_shape
from lit_adv.data.catalog import Catalog, Request
from lit_adv.data.columns import image_column, label_column, titled
from lit_adv.data.images import MAX_PIXELS
from lit_adv.data.splits import choose_split, split_in

_CLASS_NAMES = ("classes", "classnames", "labelnames")
Header = tuple[tuple[int, ...], bool, np.dtype[np.generic]]


def read_npz(path: Path, request: Request) -> Catalog:
    try:
        with ZipFile(path) as archive:
            return _catalog(archive, path, request)
    except InputError:
        raise
    except (BadZipFile, zlib.error, EOFError, OSError, ValueError, TokenError, RuntimeError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from error


def _catalog(archive: ZipFile, path: Path, request: Request) -> Catalog:
    headers = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            with archive.open(name) as file:
                headers[name.removesuffix(".npy")] = _header(file)
    shapes = {name: header[0] for name, header in headers.items()}
    by_split: dict[str, list[str]] = defaultdict(list)
    for name in (name for name, shape in shapes.items() if is_image_shape(shape[1:])):
        by_split[split_in(name) or ""].append(name)
    candidates = choose_split(by_split, request.split, path, default="test") if by_split else []
    images = image_column(candidates, [f"{name} {shape}" for name, shape in shapes.items()], path)
    if math.prod(shapes[images][1:]) > 3 * MAX_PIXELS:
        raise InputError(f"The images in {path} are over the limit of {MAX_PIXELS // 10**6} megapixels.")

    names = titled(shapes, _CLASS_NAMES)
    others = [name for name in shapes if split_in(name) == split_in(images) and name not in (*candidates, names)]
    possible = [name for name in others if shapes[name][:1] == shapes[images][:1] and len(shapes[name]) <= 2]
    # What np.savez(file, images, labels) calls its second array.
    labels = label_column(others, {"arr_1"} & set(possible), possible, request.labels, path)

    def whole(name: str) -> np.ndarray:
        if headers[name][2].hasobject:
            raise InputError(f"'{name}' in {path} holds Python objects, which are never unpickled. Save plain arrays.")
        with archive.open(f"{name}.npy") as file:
            return np.atleast_1d(np.lib.format.read_array(file))

    def rows() -> Iterator[np.ndarray]:
        with archive.open(f"{images}.npy") as file:
            (count, *shape), fortran_order, dtype = _header(file)
            if fortran_order or dtype.hasobject:
                yield from whole(images)
                return
            for _ in range(count):
                yield np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)

    white = 255 if any(row.max() > 1.001 for row in rows()) else 1
    if white == 255 and headers[images][2].kind == "f" and all(0 <= row.min() <= row.max() < 16 for row in rows()):
        white = 1  # too dark for levels, so it is refused as out of range
    samples = array_samples(rows(), whole(labels) if labels else None, path, white)
    declared = whole(names) if names and headers[names][2].kind in "SU" else np.array([], str)
    return Catalog(samples, request.labels, names=declared.astype(str).ravel().tolist(), is_arrays=True)


def _header(file: IO[bytes]) -> Header:
    first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0)(file)
