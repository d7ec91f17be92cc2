import numpy as np
import pytest
import torch
from PIL import Image

from lit_adv import InputError
from lit_adv.data.images import decode
from tests.support import load, pictures, save


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (8, 8), 90), "PNG", [90, 90, 90]),
        (Image.new("LA", (8, 8), (90, 10)), "PNG", [90, 90, 90]),
        (Image.new("RGBA", (8, 8), (9, 99, 199, 10)), "PNG", [9, 99, 199]),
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


def test_exif_orientation_is_ignored(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (20, 10)).save(tmp_path / "a.jpg", exif=exif)
    assert decode(tmp_path / "a.jpg", "a").shape == (3, 10, 20)


@pytest.mark.parametrize("kept", [0, 200])
def test_a_truncated_file_is_named(tmp_path, kept):
    path = save(pictures(1)[0], tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cats/a\.png"):
        decode(path, "cats/a.png")


def test_an_image_over_the_limit_is_refused_from_its_header():
    with pytest.raises(InputError, match="80 megapixels"):
        decode(b"P6 9000 9000 255 ", "a")
