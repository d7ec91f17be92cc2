"""CFM and S4ST against their formulas."""

from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kornia.filters import gaussian_blur2d
from torch import nn
from torchvision.transforms import functional as V

from lit_adv import CFM, S4ST
from lit_adv.attacks.transfer.pool import Pool
from lit_adv.core.draws import Draws
from lit_adv.engine.transforms import Chain, ResizePad
from lit_adv.engine.transforms.scaling import BlockScaling, ColourOrFlip
from tests.support import Net, pictures, view_draws

X = pictures(3, dtype=torch.float64)
TARGETS = torch.tensor([1, 2, 3])


def by_hand(logits_at, steps=3):
    """Steps of 2/255 up the target's logit, with momentum and a smoothed gradient."""
    x, velocity = X, 0
    for step in range(steps):
        x = x.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(logits_at(x, step).gather(1, TARGETS[:, None]).sum(), x)
        gradient = gaussian_blur2d(gradient, 5, (2 / 3, 2 / 3), "constant")
        velocity = velocity + gradient / gradient.abs().mean((1, 2, 3), keepdim=True)
        x = (x + 2 / 255 * velocity.sign()).clamp(0, 1)
    return x.detach()


def test_cfm_follows_its_formula():
    torch.manual_seed(0)
    early = nn.Sequential(nn.Conv2d(3, 4, 2, 2), nn.Tanh()).double()
    late, hidden = nn.Conv2d(4, 5, 2, 2).double(), nn.Sequential(nn.Tanh(), nn.Flatten(), nn.Linear(180, 6)).double()
    head = nn.Sequential(nn.Tanh(), nn.Linear(6, 4)).double()
    pool = early(Pool(None, 16).like(X))

    def logits_at(x, step):
        draws = Draws.for_images(X, 0).at(step).at("objective").at(0)
        chosen, partners, shares = draws.chance(0.5, 3), draws.integers(len(pool), 3), draws.uniform(15, high=0.75)
        x, clean = early(ResizePad(1.14)(x, view_draws(X, step))), pool
        for number, (layer, share) in enumerate(zip((late, hidden, head), shares.split([5, 6, 4], 1), strict=True)):
            x, clean = layer(x), layer(clean).detach()
            share = (share * chosen[:, number, None]).double().view(3, -1, *[1] * (x.ndim - 2))
            x = (1 - share) * x + share * clean[partners[:, number]]
        return x

    attack = CFM(nn.Sequential(early, late, hidden, head), steps=3, probability=0.5, targeted=True)
    torch.testing.assert_close(attack(X, 0 * TARGETS, TARGETS), by_hand(logits_at))


def test_s4st_follows_its_formula():
    view, network = Chain([ColourOrFlip(), BlockScaling(1.9, 0.9)]), Net().double()
    expected = by_hand(lambda x, step: network(view(x, view_draws(X, step))))
    torch.testing.assert_close(S4ST(Net(), steps=3, targeted=True)(X, 0 * TARGETS, TARGETS), expected)


def test_the_changes_of_colour_are_torchvisions_and_have_a_gradient_on_grey():
    images = torch.cat([pictures(40, 8), pictures(20, 8)[:, :1].expand(-1, 3, -1, -1)]).requires_grad_()
    found, draws = ColourOrFlip()(images, view_draws(images, 0)), view_draws(images, 0)
    edits, amounts = draws.integers(5).tolist(), draws.uniform().tolist()
    assert set(edits) == set(range(5))
    for image, edited, edit, amount in zip(images.detach(), found.detach(), edits, amounts, strict=True):
        scaled = [adjust(image, 2 * amount) for adjust in (V.adjust_contrast, V.adjust_brightness, V.adjust_saturation)]
        expected = [V.hflip(image), *scaled, V.adjust_hue(image, amount - 0.5)][edit]
        torch.testing.assert_close(edited, expected, atol=2e-4, rtol=0)
    assert torch.autograd.grad(found.square().sum(), images)[0].isfinite().all()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(2, 40), st.integers(2, 40))
def test_each_block_is_scaled_in_its_place(step, height, width):
    """The image holds its own coordinates, so the result shows where each pixel was read."""
    grid = torch.stack(torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")).double()[None] + 1
    found, draws = BlockScaling(1.9, 0.9)(grid, view_draws(X[:1], step))[0], view_draws(X[:1], step)
    tall = bool(draws.chance(0.5))
    cuts = [[1 + int(draws.integers(side - 1)) for _ in range(2)] for side in (height, width)]
    rows, columns = [0, *sorted(cuts[0][: 1 + tall]), height], [0, *sorted(cuts[1][: 2 - tall]), width]
    scales = draws.uniform(3, 3, low=1 / 1.9, high=1.9).where(draws.chance(0.9, 3, 3), 1)[0]
    for down, (top, bottom) in enumerate(pairwise(rows)):
        for across, (left, right) in enumerate(pairwise(columns)):
            block, scale = found[:, top:bottom, left:right], float(scales[down, across])
            for read, start, end in ((block[0], top, bottom), (block[1].T, left, right)):
                if read.numel() and (line := read.amax(1)).any():
                    line = line[line > 0]
                    assert start + 1 - 1e-9 <= line.min() <= line.max() <= end + 1e-9
                    assert len(line) == pytest.approx(min(scale, 1) * (end - start), abs=1)
                    assert line[1:-1].diff().tolist() == pytest.approx([1 / scale] * (len(line) - 3))
