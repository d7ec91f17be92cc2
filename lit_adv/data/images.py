"""Finding image files, and decoding them to 8 bits."""

import io
import os
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lit_adv.core.errors import InputError, first_line
from lit_adv.core.files import REPORT_MARKER, RUN_MARKER
from lit_adv.data.appearance import as_seen, is_grey

PHOTOS = Path(__file__).parent / "photos"
SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"}
#: Photographs that Pillow cannot decode. They are listed, so that they are refused by name and not passed over.
SUFFIXES |= {".heic", ".heif"}
MAX_PIXELS = 80_000_000
_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM"]

Resize = Literal["crop", "squash"]


def is_stray(name: str) -> bool:
    """Whether a file or folder was left by a system, an archiver or an open spreadsheet."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def find_files(folder: Path) -> Iterator[Path]:
    """Every file below a folder that is neither stray nor one of our outputs. Links are followed."""
    for parent, folders, files in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        here = Path(parent)
        if here != folder and (_holds_outputs(files) or _loops_back(here, folder)):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not is_stray(name)]
        yield from (here / name for name in files if not is_stray(name))


def find_images(folder: Path) -> dict[str, Path]:
    """Every image below a folder, by its relative path, in a fixed order."""
    images = (path for path in find_files(folder) if path.suffix.lower() in SUFFIXES)
    return dict(sorted((path.relative_to(folder).as_posix(), path) for path in images))


def _holds_outputs(files: list[str]) -> bool:
    # The first release left no marker in its reports.
    old_report = {"table.md", "table.tex", "table.csv"} <= set(files)
    return old_report or RUN_MARKER in files or REPORT_MARKER in files


def _refuse_folder(error: OSError) -> None:
    raise InputError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error


def _loops_back(link: Path, top: Path) -> bool:
    return link.is_symlink() and any(link.samefile(above) for above in link.parents if above.is_relative_to(top))


def name_key(name: str) -> str:
    """A name as it compares across systems: macOS decomposes accents, and Windows turns the slashes."""
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def open_image(source: Path | bytes, name: str) -> Image.Image:
    """Read the header only, whatever the file's suffix says."""
    try:
        image = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            image.close()
            raise Image.DecompressionBombError
    except Image.DecompressionBombError as error:
        raise InputError(f"The image {name} is over the limit of {MAX_PIXELS // 10**6} megapixels.") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"Cannot read the image {name}: it is not {', '.join(_FORMATS)}.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the image {name}: {first_line(error)}") from error
    return image


@contextmanager
def decoding(source: Path | bytes, name: str) -> Iterator[Image.Image]:
    """As `open_image`, and names the file if its pixels turn out to be broken."""
    with open_image(source, name) as image:
        try:
            yield image
        except (OSError, ValueError, SyntaxError) as error:
            raise InputError(f"Cannot read the image {name}: {first_line(error)}") from error


def decode(
    source: Path | bytes,
    name: str,
    size: int | tuple[int, int] | None = None,
    resize: Resize = "crop",
    crop_fraction: float = 1.0,
    channels: int | None = 3,
    bits: Callable[[], int] | None = None,
) -> Tensor:
    """A uint8 tensor of channels×height×width, as a viewer shows the file. Without `channels`, grey stays grey."""
    with decoding(source, name) as opened:
        grey = is_grey(opened) if channels is None else channels == 1
        image = as_seen(opened, bits)
    if grey:
        image = image.convert("L")
    height, width = (size, size) if isinstance(size, int) else size or (image.height, image.width)
    if image.size != (width, height):
        wide = min(image.width, image.height * width / height) * crop_fraction
        high = min(image.height, image.width * height / width) * crop_fraction
        left, top = (image.width - wide) / 2, (image.height - high) / 2
        box = (left, top, left + wide, top + high) if resize == "crop" else None
        image = image.resize((width, height), Image.Resampling.BICUBIC, box)
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1).contiguous()


def encode(levels: Tensor, kind: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(levels.permute(1, 2, 0).squeeze(2).contiguous().numpy()).save(buffer, kind, **options)
    return buffer.getvalue()
