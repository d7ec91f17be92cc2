"""Finding image files, and decoding them to 8-bit RGB."""

import io
import os
import unicodedata
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lit_adv.core.errors import InputError, first_line

PHOTOS = Path(__file__).parent / "photos"
SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"}
#: Photographs that Pillow cannot decode. They are listed, so that they are refused by name and not passed over.
SUFFIXES |= {".heic", ".heif"}
MAX_PIXELS = 80_000_000
#: The file that marks a run folder, whose images are outputs.
RUN_MARKER = "run.json"
REPORT_MARKER = ".lit-adv-report"
_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM"]

Resize = Literal["crop", "squash"]


def is_stray(name: str) -> bool:
    """Whether a file or folder was left by a system, an archiver or an open spreadsheet."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def find_images(folder: Path) -> dict[str, Path]:
    """Every image below a folder, by its relative path, in a fixed order. Links are followed."""
    found: dict[str, Path] = {}
    for parent, folders, files in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        here = Path(parent)
        if here != folder and (RUN_MARKER in files or REPORT_MARKER in files or _loops_back(here, folder)):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not is_stray(name)]
        for name in files:
            if not is_stray(name) and os.path.splitext(name)[1].lower() in SUFFIXES:
                found[(here / name).relative_to(folder).as_posix()] = here / name
    return dict(sorted(found.items()))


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


def decode(
    source: Path | bytes,
    name: str,
    size: int | None = None,
    resize: Resize = "crop",
    crop_fraction: float = 1.0,
    channels: int | None = 3,
) -> Tensor:
    """A uint8 tensor of 3×size×size. As in ImageNet's loaders, alpha and EXIF orientation are ignored."""
    with open_image(source, name) as opened:
        try:
            grey = channels == 1 or (channels is None and opened.mode == "L")
            image = _to_rgb(opened).convert("L" if grey else "RGB")
        except (OSError, ValueError, SyntaxError) as error:
            raise InputError(f"Cannot read the image {name}: {first_line(error)}") from error
    if size and image.size != (size, size):
        side = min(image.size) * crop_fraction
        left, top = (image.width - side) / 2, (image.height - side) / 2
        box = (left, top, left + side, top + side) if resize == "crop" else None
        image = image.resize((size, size), Image.Resampling.BICUBIC, box)
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1).contiguous()


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its floating-point values have no fixed range; save it in 8 or 16 bits")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values at 255.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    return (image.convert("RGBA") if "transparency" in image.info else image).convert("RGB")


def encode(levels: Tensor, kind: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(levels.permute(1, 2, 0).squeeze(2).contiguous().numpy()).save(buffer, kind, **options)
    return buffer.getvalue()
