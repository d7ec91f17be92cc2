"""From the numbers in a file to the picture that a viewer shows: upright, on white, and in 8 bits."""

import struct
from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_grey(image: Image.Image) -> bool:
    return Image.getmodebase(image.mode) == "L"


def is_deep(image: Image.Image) -> bool:
    """Whether the file has 16 bits a value. Ask before it is loaded: Pillow keeps only a colour's upper byte."""
    return image.mode.startswith("I") or any(";16B" in str(tile) or ";16L" in str(tile) for tile in _tiles(image))


def _tiles(image: Image.Image) -> list[object]:
    return getattr(image, "tile", []) if image.format in ("PNG", "TIFF") else []


def bits_in_use(image: Image.Image) -> int:
    """The least of the usual depths of sensors that holds a deep image's values."""
    grey = image.mode.startswith("I")
    peak = int(np.asarray(image if grey else image.convert("RGB")).max()) << (0 if grey else 8)
    return next((bits for bits in (8, 10, 12, 14) if peak < 2**bits), 16)


def _orientation(image: Image.Image) -> int:
    """From the header, where PNG's own method would decode the whole file. Pillow turns a TIFF by itself."""
    try:
        found = None if image.format == "TIFF" else Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return 1
    return found if found in _TURNS else 1


def upright_size(image: Image.Image) -> tuple[int, int]:
    """The height and the width."""
    return image.size if _orientation(image) >= 5 else (image.height, image.width)


def as_seen(image: Image.Image, bits: Callable[[], int] | None = None) -> Image.Image:
    """In RGB. `bits` says how many of 16 bits are in use, where more than this one image can tell."""
    turn = _TURNS.get(_orientation(image))
    if is_deep(image):
        image = _in_8_bits(image, bits() if bits else bits_in_use(image))
    elif image.mode == "F":
        raise ValueError("its floating-point values have no fixed range; save it in 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def _in_8_bits(image: Image.Image, bits: int) -> Image.Image:
    if not image.mode.startswith("I"):
        if bits <= 12:
            raise ValueError(f"it has colours of {bits} bits in 16, which would be black; save it in 8 bits")
        return image
    values = np.asarray(image)
    if values.min() < 0 or values.max() > 65535:
        raise ValueError(f"its values from {values.min()} to {values.max()} have no fixed range; save it in 8 bits")
    # Pillow's own conversion clips at 255.
    return Image.fromarray((values / ((2**bits - 1) / 255)).round().clip(0, 255).astype(np.uint8))


def corrections(image: Image.Image, bits: Callable[[], int] | None = None) -> str:
    """Names the decoding if it changes the picture from the numbers as stored, which the first release attacked."""
    orientation, deep = _orientation(image), is_deep(image)
    if orientation == 1 and not deep and not image.has_transparency_data:
        return ""
    try:
        used = (bits() if bits else bits_in_use(image)) if deep else 8
        seen = as_seen(image, lambda: used)
        stored = _in_8_bits(image, 16) if deep else image
        stored = (stored.convert("RGBA") if "transparency" in stored.info else stored).convert("RGB")
    except (OSError, ValueError, SyntaxError):  # decoding will name it, and skip it
        return ""
    return "" if (seen.size, seen.tobytes()) == (stored.size, stored.tobytes()) else f"upright, on white, {used} bits"
