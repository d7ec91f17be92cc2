"""Each batched transform against a loop over images and blocks."""

import math

import pytest
import scipy.fft
import torch
from torch.nn import functional as F
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import rotate

from lit_adv.core.draws import Draws
from lit_adv.engine import transforms
from lit_adv.engine.transforms import blocks, operators

X = torch.rand(24, 3, 30, 30, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def draws(copy=0):
    return Draws.for_images(X, 0).of_copy(copy)


def resized(image, size):
    return F.interpolate(image[None], size, mode="bilinear")[0]


EVERY = [
    transforms.Affine(),
    transforms.ResizePad(1.3),
    transforms.BlockShuffle(),
    transforms.BlockEdits(),
    transforms.Spectrum(),
    transforms.Noise(),
    transforms.Dim(),
    transforms.OperatorChains([0.1]),
]


@pytest.mark.parametrize("transform", EVERY, ids=lambda transform: type(transform).__name__)
def test_draws_are_per_image_and_oblong_images_keep_their_shape(transform):
    same = X[:1, :, :20].expand(24, -1, -1, -1)
    shown = transform(same, draws(1))
    assert shown.shape == same.shape
    assert len(shown.unique(dim=0)) > 16


def test_probability_one_always_transforms():
    shown = transforms.Sometimes(transforms.Affine(), 1)(X, draws())
    assert (shown != X).flatten(1).any(1).all()


def test_resize_pad():
    stream = draws()
    for image, shown, growth, down, across in zip(
        X, transforms.ResizePad(1.4)(X, draws()), *(stream.uniform() for _ in range(3)), strict=True
    ):
        size = 30 + int(growth * 12)
        top, left = (int(place * (43 - size)) for place in (down, across))
        padded = F.pad(resized(image, size), (left, 42 - size - left, top, 42 - size - top))
        torch.testing.assert_close(shown, resized(padded, 30))


def test_affine_is_the_product_of_the_four_forms():
    stream = draws()
    drawn = [stream.within(0.1, 2), stream.within(90), 1 + stream.within(0.5, 2), stream.within(30, 2)]
    rows, columns = torch.meshgrid(torch.arange(30.0), torch.arange(30.0), indexing="ij")
    # On a ramp, each output pixel tells where it was read from.
    shown = transforms.Affine()(torch.stack([columns, rows, torch.ones(30, 30)]).expand(24, -1, -1, -1), draws())
    for (x, y, inside), shift, angle, scale, shear in zip(shown, *drawn, strict=True):
        cos, sin, (dx, dy) = math.cos(math.radians(angle)), math.sin(math.radians(angle)), shear.deg2rad().tan()
        linear = torch.tensor([[cos, -sin], [sin, cos]]) @ torch.diag(scale) @ torch.tensor([[1, dx], [dy, 1]])
        inside = inside > 0.9999
        moved = linear @ (torch.stack([x[inside], y[inside]]) - 14.5) + 14.5 + 30 * shift[:, None]
        assert inside.sum() > 100
        torch.testing.assert_close(moved, torch.stack([columns[inside], rows[inside]]), atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("forms", "free"),
    [(["translate"], [0, 0, 0, 0]), (["rotate"], [1, 1, 1, 1]), (["scale"], [1, 0, 0, 1]), (["shear"], [0, 1, 1, 0])],
)
def test_each_affine_form_alone(forms, free):
    matrices = transforms.Affine(forms).matrices(draws(), 31, 31)
    assert (matrices[:, :, :2].flatten(1).std(0) > 0.01).tolist() == [bool(flag) for flag in free]
    centre_moves = (matrices @ torch.tensor([15.0, 15.0, 1.0]) - 15).abs().max() > 0.01
    assert centre_moves == (forms == ["translate"])


def test_block_shuffle():
    stream, by_rows = draws().at("strips"), draws().chance(0.5)
    heights, order = blocks._random_sizes(stream, 30, 3).long(), stream.uniform(3).argsort(1)
    widths, orders = blocks._random_sizes(stream, 30, 3, 3).long(), stream.uniform(3, 3).argsort(2)
    angles = stream.within(24, 3)

    def by_loop(images):
        for n, image in enumerate(images):
            strips, done = (image if by_rows[n] else image.mT).split(heights[n].tolist(), 1), []
            for slot, source in enumerate(order[n]):
                turned = rotate(strips[source], float(angles[n, slot]), InterpolationMode.BILINEAR)
                pieces = turned.split(widths[n, slot].tolist(), 2)
                done.append(torch.cat([pieces[piece] for piece in orders[n, slot]], 2))
            yield torch.cat(done, 1) if by_rows[n] else torch.cat(done, 1).mT

    # A strip's outermost half pixel blends with its neighbour here, and with black in the loop.
    inner = torch.stack(list(by_loop(torch.ones_like(X)))) > 1 - 1e-9
    assert inner.double().mean() > 0.6
    shown = transforms.BlockShuffle()(X, draws())
    torch.testing.assert_close(shown[inner], torch.stack(list(by_loop(X)))[inner], atol=1e-4, rtol=0)


def test_block_edits():
    stream = draws()
    heights, widths = (blocks._random_sizes(stream, 30, 3).long() for _ in range(2))
    edits, amounts, kept = stream.integers(10, 9), stream.uniform(9), stream.chance(0.9, 3, 9)
    noisy = (X + stream.within(16 / 255, 3, 30, 30)).clamp(0, 1)
    shown = transforms.BlockEdits()(X, draws())
    assert len(edits.unique()) == 10
    for n in range(len(X)):

        def cut(images, n=n):
            return [
                block
                for strip in images[n].split(heights[n].tolist(), 1)
                for block in strip.split(widths[n].tolist(), 2)
            ]

        for k, (block, found) in enumerate(zip(cut(X), cut(shown), strict=True)):
            (height, width), amount = block.shape[1:], float(amounts[n, k])
            spectrum = scipy.fft.dctn(block.numpy(), axes=(1, 2))
            spectrum[:, math.ceil(0.6 * height) :] = spectrum[:, :, math.ceil(0.6 * width) :] = 0
            expected = [
                block.roll(int(amount * height), 1),
                block.roll(int(amount * width), 2),
                block.flip(1),
                block.flip(2),
                block.rot90(2, (1, 2)),
                block * amount,
                cut(noisy)[k],
                resized(resized(block, (max(1, int(0.8 * height)), max(1, int(0.8 * width)))), (height, width)),
                torch.from_numpy(scipy.fft.idctn(spectrum, axes=(1, 2))),
                block * kept[n, :, k, None, None] / 0.9,
            ][edits[n, k]]
            torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)


def test_spectrum_and_its_gradient_is_taken_at_the_result():
    stream, images = draws(), X.clone().requires_grad_()
    spectrum = scipy.fft.dctn((X + 16 / 255 * stream.normal(3, 30, 30)).numpy(), axes=(2, 3))
    expected = scipy.fft.idctn(spectrum * (1 + stream.within(0.5, 3, 30, 30)).numpy(), axes=(2, 3))
    shown = transforms.Spectrum()(images, draws())
    torch.testing.assert_close(shown, torch.from_numpy(expected))
    assert torch.equal(torch.autograd.grad(shown, images, X)[0], X)


def test_operator_chains():
    def apply(*chain):
        numbers = torch.tensor([operators._OPERATORS.index(operator) for operator in chain]).expand(24, -1)
        return operators.apply_operators(X, numbers, torch.tensor([0.0, 0.25, 0.0]).double().expand(24, len(chain), 3))

    torch.testing.assert_close(apply({"flip_y": -1}, {"roll_y": 1}, {"divisor": 4}), X.roll(-7, 2).flip(2) / 4)
    torch.testing.assert_close(apply({"angle": math.pi / 2}, {"flip_x": -1}), X.flip(3).rot90(1, (2, 3)))
    shrunk = operators.apply_operators(
        X, torch.full((24, 1), operators._OPERATORS.index({"rate": 1.5})), X.new_zeros(24, 1, 3)
    )
    torch.testing.assert_close(shrunk, F.interpolate(F.pad(X, (15, 0, 15, 0)), 30, mode="bilinear"))
    assert transforms.OperatorChains([0.1])(X, draws(0)) is X
