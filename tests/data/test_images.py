import hashlib
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from lit_adv import ImageNetSubset, InputError
from lit_adv.data.images import decode
from tests.data.layouts import everything
from tests.support import load, pictures, save


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (8, 8), 90), "PNG", [90, 90, 90]),
        (Image.new("LA", (8, 8), (90, 255)), "PNG", [90, 90, 90]),
        (Image.new("RGBA", (8, 8), (9, 99, 199, 255)), "PNG", [9, 99, 199]),
        (Image.new("RGB", (8, 8), (0, 102, 204)).convert("P"), "GIF", [0, 102, 204]),
        (Image.new("CMYK", (8, 8), (255, 0, 255, 0)), "JPEG", [0, 255, 0]),
        (Image.fromarray(np.full((8, 8), 90 * 257, np.uint16)), "PNG", [90, 90, 90]),
        (Image.fromarray(np.full((8, 8), 90 * 257, np.uint16)), "TIFF", [90, 90, 90]),
    ],
)
def test_every_mode_becomes_rgb_whatever_the_suffix(tmp_path, image, kind, colour):
    image.save(tmp_path / "a.JPEG", kind)
    assert decode(tmp_path / "a.JPEG", "a")[:, 4, 4].tolist() == colour


def test_an_image_at_the_working_size_is_untouched(tmp_path):
    path = save(pictures(1)[0], tmp_path / "a.png")
    assert torch.equal(decode(path, "a", 24, "crop", 0.875) / 255, load(path))


def test_crop_takes_the_centre_and_squash_the_whole(tmp_path):
    image = torch.zeros(3, 20, 60)
    image[..., 14:46] = 1
    path = save(image, tmp_path / "a.png")
    assert decode(path, "a", 12, "crop").min() == 255
    assert decode(path, "a", 12, "squash")[0, 0, [0, 6, 11]].tolist() == [0, 255, 0]


@given(st.integers(1, 300), st.integers(1, 300), st.integers(11, 60), st.integers(11, 60), st.floats(0.1, 1))
def test_any_image_crops_to_any_size(width, height, rows, columns, fraction):
    file = f"P5 {width} {height} 255 ".encode() + bytes([7]) * (width * height)
    assert torch.equal(
        decode(file, "a", (rows, columns), "crop", fraction, None), torch.full((1, rows, columns), 7).byte()
    )


def test_a_crop_that_is_not_square_keeps_proportions(tmp_path):
    image = torch.zeros(3, 80, 80)
    image[:, 30:50, 30:50] = 1
    bright = decode(save(image, tmp_path / "a.png"), "a", (20, 40))[0] > 127
    assert bright.any(0).sum() == bright.any(1).sum() == 10


def digests(root):
    """Whether each image's digest is that of its bytes alone, as in the first release."""
    data = ImageNetSubset(root)
    plain = [hashlib.sha256(sample.read().read_bytes()).hexdigest()[:16] for sample in data.samples]
    return [ours == theirs for ours, theirs in zip(data.digests, plain, strict=True)]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", [1, 3, 5, 6, 8])
def test_a_photo_is_upright(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    Image.open(save(pictures(1)[0, :, :16], tmp_path / ".a.png")).save(path, exif=exif)
    upright = torch.from_numpy(np.array(ImageOps.exif_transpose(Image.open(path)))).permute(2, 0, 1)
    assert torch.equal(decode(path, "a"), upright) and upright.shape[1] == (24 if orientation >= 5 else 16)
    assert ImageNetSubset(tmp_path).own_size == upright.shape[1:]
    # Pillow always turned a TIFF.
    assert digests(tmp_path) == [orientation == 1 or suffix == "tiff"]


def test_damaged_exif_is_passed_over(tmp_path):
    Image.new("RGB", (20, 12)).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert decode(tmp_path / "a.png", "a").shape == (3, 12, 20)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_black_shape_on_a_transparent_background_stands_on_white(tmp_path, mode):
    shape = Image.new("RGBA", (12, 12), (0, 0, 0, 0))
    shape.paste((0, 0, 0, 255), (0, 0, 6, 12))
    shape.convert(mode).save(tmp_path / "a.png")
    Image.new("RGBA", (12, 12), (1, 2, 3, 255)).save(tmp_path / "opaque.png")
    Image.new("RGBA", (12, 12), (255, 255, 255, 9)).save(tmp_path / "white.png")
    assert decode(tmp_path / "a.png", "a")[0, 0].tolist() == [0] * 6 + [255] * 6
    assert digests(tmp_path) == [False, True, True]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_16_bit_files_are_scaled_together_by_the_bits_in_use(tmp_path, bits):
    for name, share in (("bright", 1), ("dark", 0.2)):
        Image.fromarray(np.full((12, 12), round(share * (2**bits - 1)), np.uint16)).save(tmp_path / f"{name}.png")
    data = ImageNetSubset(tmp_path, size=12)
    assert (everything(data)[0][:, 0, 0, 0] * 255).round().tolist() == [255, 51]
    assert digests(tmp_path) == [bits == 16] * 2 and bool(data.catalog.notes) == (bits < 16)


def colour_png(value):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header, row = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), b"\0" + struct.pack(">HHH", value, value, value)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(row)) + chunk(b"IEND", b"")


def test_values_that_would_be_black_or_clipped_are_refused(tmp_path):
    assert decode(colour_png(90 * 257), "a").flatten().tolist() == [90] * 3
    with pytest.raises(InputError, match="12 bits in 16"):
        decode(colour_png(4095), "a")
    Image.fromarray(np.full((8, 8), -1000, np.int32)).save(tmp_path / "a.tiff")
    with pytest.raises(InputError, match="no fixed range"):
        decode(tmp_path / "a.tiff", "a")


@pytest.mark.parametrize("kept", [0, 200])
def test_a_truncated_file_is_named(tmp_path, kept):
    path = save(pictures(1)[0], tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cats/a\.png"):
        decode(path, "cats/a.png")


def test_an_image_over_the_limit_is_refused_from_its_header():
    with pytest.raises(InputError, match="80 megapixels"):
        decode(b"P6 9000 9000 255 ", "a")
