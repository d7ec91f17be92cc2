"""Pictures of clean and adversarial images beside their perturbations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from PIL import Image, ImageDraw, ImageFont

if TYPE_CHECKING:
    from torch import Tensor

#: C×H×W in [0, 1], with one channel or three. A report draws from arrays, so that it needs no torch.
Picture: TypeAlias = "Tensor | np.ndarray"
_GAP, _LINE = 8, 17
INK, FOOLED, RIGHT = "#222222", "#c02020", "#1a7a30"


@dataclass
class Tile:
    image: Picture
    #: Lines of text under the image, each with its colour.
    caption: Sequence[tuple[str, str]]


def _array(image: Picture) -> np.ndarray:
    return image if isinstance(image, np.ndarray) else image.float().numpy(force=True)


def perturbation_tile(images: Picture, clean: Picture) -> Tile:
    """The difference around mid-grey, amplified until all but its largest hundredth fills the range."""
    shift = _array(images) - _array(clean)
    gain = 0.5 / max(float(np.quantile(np.abs(shift), 0.99, method="lower")), 1 / 255)
    return Tile(0.5 + gain * shift, [(f"perturbation x {gain:.1f}", INK)])


def sheet(rows: Sequence[Sequence[Tile]]) -> Image.Image:
    """A grid of tiles. Small images are enlarged by a whole factor, so that no pixel is blurred."""
    height, width = rows[0][0].image.shape[-2:]
    zoom = -(-224 // max(height, width))
    cell = max(width * zoom, 280) + _GAP
    tall = height * zoom + _LINE * max(len(tile.caption) for row in rows for tile in row) + 2 * _GAP
    page = Image.new("RGB", (cell * max(map(len, rows)) + _GAP, tall * len(rows) + _GAP), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    for y, row in enumerate(rows):
        for x, tile in enumerate(row):
            left, top = _GAP + x * cell, _GAP + y * tall
            levels = (_array(tile.image) * 255).round().clip(0, 255).astype(np.uint8).repeat(zoom, 1).repeat(zoom, 2)
            page.paste(Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0)), (left, top))
            for line, (text, colour) in enumerate(tile.caption):
                while font.getlength(text) > cell - _GAP:
                    text = "..." + text[4:]
                pen.text((left, top + height * zoom + 3 + line * _LINE), text, colour, font)
    return page
