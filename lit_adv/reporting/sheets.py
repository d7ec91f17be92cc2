"""Pictures of clean and adversarial images beside their perturbations."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from lit_adv.core.pixels import to_levels

_GAP, _LINE = 8, 17
INK, FOOLED, RIGHT = "#222222", "#c02020", "#1a7a30"


@dataclass
class Tile:
    image: Tensor
    #: Lines of text under the image, each with its colour.
    caption: Sequence[tuple[str, str]]


def perturbation_tile(images: Tensor, clean: Tensor) -> Tile:
    """The difference around mid-grey, amplified until all but its largest hundredth fills the range."""
    shift = images - clean
    gain = 0.5 / max(float(shift.abs().flatten().kthvalue(max(1, int(0.99 * shift.numel()))).values), 1 / 255)
    return Tile(0.5 + gain * shift, [(f"perturbation x {gain:.1f}", INK)])


def sheet(rows: Sequence[Sequence[Tile]]) -> Image.Image:
    """A grid of tiles. Small images are enlarged by a whole factor, so that no pixel is blurred."""
    height, width = rows[0][0].image.shape[-2:]
    zoom = -(-224 // width)
    cell = max(width * zoom, 280) + _GAP
    tall = height * zoom + _LINE * max(len(tile.caption) for row in rows for tile in row) + 2 * _GAP
    page = Image.new("RGB", (cell * max(map(len, rows)) + _GAP, tall * len(rows) + _GAP), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    for y, row in enumerate(rows):
        for x, tile in enumerate(row):
            left, top = _GAP + x * cell, _GAP + y * tall
            levels = to_levels(tile.image).cpu().repeat_interleave(zoom, 1).repeat_interleave(zoom, 2)
            page.paste(Image.fromarray(torch.permute(levels, (1, 2, 0)).contiguous().numpy()), (left, top))
            for line, (text, colour) in enumerate(tile.caption):
                while font.getlength(text) > cell - _GAP:
                    text = "..." + text[4:]
                pen.text((left, top + height * zoom + 3 + line * _LINE), text, colour, font)
    return page
