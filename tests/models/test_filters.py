import io

import pytest
import scipy.ndimage
import torch
from PIL import Image

from lit_adv.core.draws import Draws
from lit_adv.models.filters import load_filter
from tests.support import load, pictures

X = pictures(2, 32)


def through(name, images=X):
    return load_filter(name)(images, Draws.for_images(images, 0))


def test_jpeg_is_the_real_codec():
    Image.fromarray((X[0] * 255).round().byte().permute(1, 2, 0).numpy()).save(file := io.BytesIO(), "JPEG", quality=40)
    assert torch.equal(through("jpeg:40")[0], load(file))


def test_blur_is_gaussian():
    expected = scipy.ndimage.gaussian_filter(X.numpy(), (0, 0, 2, 2), mode="nearest", truncate=3)
    assert (through("blur:2") - torch.from_numpy(expected)).abs().max() < 0.51 / 255


def test_noise_has_its_sigma():
    assert float(through("noise:0.05", torch.full((1, 3, 64, 64), 0.5)).std()) == pytest.approx(0.05, rel=0.03)


def test_bit_depth():
    assert (through("bits:2") * 255).round().unique().tolist() == [0, 85, 170, 255]


def test_a_module_by_its_import_path():
    assert torch.equal(through("torch.nn:Sigmoid"), (X.sigmoid() * 255).round() / 255)
