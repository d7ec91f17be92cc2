"""From arrays of pixels and labels to samples."""

import io
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from lit_adv.core.batch import UNKNOWN
from lit_adv.core.errors import InputError
from lit_adv.data.label_file import Label, parse_label
from lit_adv.data.samples import Sample

_CHANNELS = (1, 3, 4)


def is_image_shape(shape: Sequence[int]) -> bool:
    """H×W, or with 1, 3 or 4 channels first or last."""
    if len(shape) == 3:
        return (shape[0] in _CHANNELS and min(shape[1:]) > 4) or (shape[2] in _CHANNELS and min(shape[:2]) > 4)
    return len(shape) == 2 and min(shape) > 4


def packed(pixels: np.ndarray | Image.Image, where: object, white: float | None = None) -> bytes:
    """As an uncompressed image file. `white` is by default 255 for whole numbers, and else 1."""
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(_levels(pixels, where, white))
    image.save(buffer := io.BytesIO(), {"L": "PPM", "RGB": "PPM", "P": "PNG"}.get(image.mode, "TIFF"))
    return buffer.getvalue()


def _levels(pixels: np.ndarray, where: object, white: float | None) -> np.ndarray:
    if not is_image_shape(pixels.shape) or pixels.dtype.kind not in "biuf":
        raise InputError(f"{where} has an image of {pixels.dtype} {pixels.shape}. It must be H×W, C×H×W or H×W×C.")
    white = white or (255 if pixels.dtype.kind in "iu" else 1)
    low, high = float(pixels.min()), float(pixels.max())
    # Resizing leaves images slightly outside their range.
    if not -1e-3 <= low / white <= high / white <= 1 + 1e-3:
        raise InputError(
            f"{where} has an image that spans [{low:.3g}, {high:.3g}], where [0, {white}] is expected. "
            "Leave out any normalisation: each model applies its own."
        )
    if (pixels.dtype, white) != (np.uint8, 255):
        pixels = (pixels.astype(np.float32) * (255 / white)).round().astype(np.uint8)
    if pixels.ndim == 3 and pixels.shape[0] in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    return np.ascontiguousarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def as_label(value: object, where: object) -> Label | None:
    """From a name, a whole number of any type, or a one-hot row. -1 is no label."""
    array = np.asarray(value)
    if array.ndim == 1 and array.size > 1 and array.dtype.kind in "biuf" and array.min() == 0:
        array = array.argmax() if array.sum() == array.max() == 1 else array  # type: ignore[assignment]
    item = array.item() if array.size == 1 else array
    if isinstance(item, bytes):
        item = item.decode(errors="replace")
    if isinstance(item, str):
        item = parse_label(item) if item else None
    if item is None or isinstance(item, str):
        return item
    if not isinstance(item, int | float) or not float(item).is_integer():
        raise InputError(f"{where} has the label {str(value)[:40]}. A label is one class: its number, name or one-hot.")
    return None if item == UNKNOWN else int(item)


def numbered(index: int) -> str:
    """The file name of an image that has none."""
    return f"{index:05}.png"


class Spool:
    """A temporary file of images that can only be read in order, so that memory does not grow with their number."""

    def __init__(self) -> None:
        handle, self.path = tempfile.mkstemp(prefix="lit-adv-")
        os.close(handle)
        weakref.finalize(self, _remove, self.path, os.getpid())

    def fill(self, files: Iterable[bytes]) -> list[Callable[[], bytes]]:
        """Write the files, and return for each a way to read it."""
        readers: list[Callable[[], bytes]] = []
        with open(self.path, "wb", buffering=0) as spool:
            for content in files:
                readers.append(partial(Spool.read, self, spool.tell(), len(content)))
                try:
                    if spool.write(content) != len(content):
                        raise OSError
                except OSError as error:
                    folder = Path(self.path).parent
                    raise InputError(f"There is no room to unpack the images in {folder}. Set TMPDIR.") from error
        return readers

    def read(self, start: int, length: int) -> bytes:
        with open(self.path, "rb") as spool:
            spool.seek(start)
            return spool.read(length)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        Path(path).unlink(missing_ok=True)


def array_samples(
    images: Iterable[np.ndarray], labels: Sequence[object] | np.ndarray | None, where: Path, white: float | None = None
) -> list[Sample]:
    readers = Spool().fill(packed(image, where, white) for image in images)
    if labels is not None and len(labels) != len(readers):
        raise InputError(f"{where} has {len(readers)} images and {len(labels)} labels.")
    return [
        Sample(numbered(index), read, None if labels is None else as_label(labels[index], where))
        for index, read in enumerate(readers)
    ]
