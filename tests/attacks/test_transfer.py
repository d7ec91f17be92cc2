"""FastTransfer and SubtleTransfer: their formula, their work and their budgets."""

from functools import partial

import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kornia.filters import gaussian_blur2d
from torch import nn
from torch.nn import functional as F

from benchmarks.robust_models import cifar_cnn
from lit_adv import FGSM, Classifier, FastTransfer, InputError, SubtleTransfer
from lit_adv.attacks.transfer.ours import Plan
from lit_adv.core.batch import Batch
from lit_adv.metrics.quality import psnr, ssim
from lit_adv.models.probing import gradient_steadiness
from tests.support import Net, pictures, tiny_vae, view_draws

X = pictures(3, dtype=torch.float64)
Y = Net().double()(X).argmax(1)
EPS = 16 / 255


class Staged(nn.Module):
    """Five equal stages, so that the spaced_stages are the first, the second and the fourth."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stages = nn.ModuleList(nn.Conv2d(3, 3, 3, padding=1) for _ in range(5))

    def forward(self, x):
        for stage in self.stages:
            x = x + F.relu(stage(x))
        return F.adaptive_avg_pool2d(x, 2).flatten(1)


def norm(values):
    return values.flatten(1).norm(dim=1).view(-1, 1, 1, 1)


def shaped_gradient(stages, shown, clean):
    """The backward pass through `Staged`, by hand."""
    inputs = []
    for stage in stages:
        inputs.append(stage(shown))
        if len(inputs) == 4:
            shift = inputs[-1] - stage(clean)
        shown, clean = shown + inputs[-1].relu(), clean + stage(clean).relu()
    logit = F.adaptive_avg_pool2d(shown.requires_grad_(), 2).flatten(1).gather(1, Y[:, None])
    (gradient,) = torch.autograd.grad(-logit.sum(), shown)
    for index in reversed(range(5)):
        width = 0.25 * inputs[index][..., ::3, ::3].abs().mean((1, 2, 3), keepdim=True)
        branch = 0.75 * gradient * (inputs[index] / width).sigmoid()
        if index == 3:
            branch = branch + 0.25 * norm(branch) * (shift / norm(shift)).nan_to_num()
        if index in (0, 1, 3):
            branch = 0.3 * branch + 0.7 * F.avg_pool2d(branch, 3, 1, 1)
        gradient = gradient + F.conv_transpose2d(branch, stages[index].weight, padding=1)
    return gradient


class FullStrength(FastTransfer):
    """The plan that a ResNet gets at 224 px, on images of any size."""

    def plan(self, images):
        return Plan(strength=1, white_box_steps=0, views=4, steps=4)


def test_fast_transfer_follows_its_formula():
    network = Staged().double().requires_grad_(False)
    attack, x, velocity = FullStrength(network), X, 0
    for step in range(4):

        def view(images, step=step):
            return attack.view(attack.plan(X), 2 * EPS)(images, view_draws(X, step))

        shown, pull_back = torch.func.vjp(view, x)
        (gradient,) = pull_back(shaped_gradient(network.stages, shown, view(X)))
        gradient = gaussian_blur2d(gradient, 5, (2 / 3, 2 / 3), "constant")
        velocity = velocity + gradient / gradient.abs().mean((1, 2, 3), keepdim=True)
        x = (x + 1.1 * EPS / 2 * velocity.sign()).clamp(X - EPS, X + EPS).clamp(0, 1)
    assert torch.equal((attack(X, Y) * 255).round(), (x * 255).round())


@pytest.mark.parametrize("passes", [2, 3, 4, 7, 20])
@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_the_work_stays_within_passes_and_uses_most_of_them(name, passes):
    work = FastTransfer(timm.create_model(name), passes=passes).attack(Batch.of(X[:1].float())).cost.work
    assert 0.8 * passes - 1 < work <= passes


def small_cnn(seed):
    """Its head knows every position, so a gradient from a shifted view is of no use to it."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return cifar_cnn().double().eval()


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(2, 20), st.integers(1, 4), st.booleans(), st.booleans())
def test_a_small_image_that_fgsm_breaks_is_broken(seed, passes, levels, targeted, l2):
    network, clean = small_cnn(seed), pictures(16, 32, seed, torch.float64)
    labels, second = network(clean).topk(2).indices.T
    budget = {"norm": "l2", "eps": levels / 5} if l2 else {"eps": levels / 255}

    def broken(attack):
        found = network(attack(clean, labels, second if targeted else None)).argmax(1)
        return found == second if targeted else found != labels

    ours = broken(FastTransfer(network, passes=passes, targeted=targeted, **budget))
    assert (ours >= broken(FGSM(network, targeted=targeted, **budget))).all()


@pytest.mark.parametrize("make", [partial(FastTransfer, eps=8 / 255), SubtleTransfer])
def test_a_small_cnn_at_32_px_is_not_called_robust(make):
    network, clean = small_cnn(0), pictures(16, 32, dtype=torch.float64)
    assert (network(make(network, passes=20)(clean)).argmax(1) != network(clean).argmax(1)).all()


def test_a_linear_model_at_full_size_gets_white_box_steps():
    torch.manual_seed(0)
    network, clean = nn.Sequential(nn.Flatten(), nn.Linear(3 * 224**2, 2)), pictures(2, 224)
    assert gradient_steadiness(Classifier(network), clean) == pytest.approx(1, abs=1e-3)
    assert (network(FastTransfer(network, eps=1 / 255, passes=6)(clean)).argmax(1) != network(clean).argmax(1)).all()


def test_a_network_whose_gradient_turns_quickly_spends_every_pass_on_views():
    class Wavy(nn.Module):
        def forward(self, x):
            return (50 * x).sin().mean((2, 3))

    assert FastTransfer(Wavy(), passes=20).plan(pictures(1, 224)) == Plan(1, 0, 20, 20)
    assert FastTransfer(Wavy(), passes=20).plan(pictures(1, 56)) == Plan(0.25, 4, 15, 15)


def test_the_views_image_stays_where_it_fools_the_surrogate():
    steps, attack = [], FastTransfer(small_cnn(0), eps=32 / 255, passes=10)
    attack.watchers.append(steps.append)
    clean = pictures(4, 32, dtype=torch.float64)
    images, plan = attack(clean), attack.plan(clean)
    assert len(steps) == plan.white_box_steps + plan.steps
    assert (images - steps[-1].result()).abs().mean() < (images - steps[plan.white_box_steps - 1].result()).abs().mean()


@pytest.mark.parametrize(("gain", "pushed"), [(1, ["3"]), (100, [])])
def test_a_stage_that_outlier_channels_dominate_gets_no_push(gain, pushed):
    torch.manual_seed(0)
    stages = [nn.Conv2d(128 if index else 3, 128, 1 if index else 7) for index in range(5)]
    stages[3].weight.data[0] *= gain
    network = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    assert FastTransfer(network).layers(X.float()) == [pushed]


@pytest.mark.parametrize(("name", "side"), [("test_resnet", 160), ("test_vit", 224)])
def test_views_shrink_only_for_a_network_that_accepts_it(name, side):
    network, seen = (
        timm.create_model(name, **({"img_size": 224, "dynamic_img_size": False} if "vit" in name else {})),
        set(),
    )
    network.register_forward_pre_hook(lambda _, args: seen.update([args[0].shape[-1]] * (len(args[0]) == 3)))
    FullStrength(Classifier(network, size=224))(X.float(), Y)
    assert seen == {side}


def test_a_surrogate_without_readable_layers_is_attacked_through_its_logits():
    scripted = torch.jit.script(nn.Sequential(nn.Flatten(), nn.Linear(3 * 24 * 24, 10)))
    assert not torch.equal(FastTransfer([scripted, Net()], passes=4)(X, Y), FastTransfer(scripted, passes=4)(X, Y))


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.floats(0.5, 0.99), st.floats(20, 45), st.sampled_from(["pixel", "latent"]), st.integers(0, 99))
def test_every_image_keeps_both_bounds(min_ssim, min_psnr, space, seed):
    clean = torch.cat([pictures(2, seed=seed), torch.zeros(1, 3, 24, 24), torch.rand(1, 3, 24, 24).round()])
    attack = SubtleTransfer(Net(), min_ssim=min_ssim, min_psnr=min_psnr, space=space, vae=tiny_vae(), passes=6)
    images = attack(clean)
    assert torch.equal((images * 255).round() / 255, images)
    assert ssim(images, clean).min() >= min_ssim and psnr(images, clean).min() >= min_psnr
    assert 0 < (images - clean).abs().max() <= 3 * 10 ** (-min_psnr / 20) + 0.51 / 255


@pytest.mark.parametrize(("min_ssim", "min_psnr"), [(0.97, 15), (0.1, 32)])
def test_the_tighter_bound_is_used_up(min_ssim, min_psnr):
    images = SubtleTransfer(Net(), min_ssim=min_ssim, min_psnr=min_psnr, passes=30)(X, Y)
    assert ((ssim(images, X) < min_ssim + 0.01) | (psnr(images, X) < min_psnr + 1)).all()


def test_no_spot_takes_the_budget():
    class Spot(nn.Module):
        def forward(self, x):
            return x[..., 20:44, 20:44].flatten(1).mean(1, keepdim=True) * torch.tensor([1.0, -1.0])

    grey = torch.full((1, 3, 96, 96), 128 / 255)
    change = SubtleTransfer(Spot(), min_ssim=0, min_psnr=30, passes=20)(grey) - grey
    assert 1 < F.avg_pool2d(change.square().mean(1), 16, 1).max().sqrt() / 10**-1.5 < 1.4


def test_an_ssim_of_one_changes_nothing():
    assert torch.equal(SubtleTransfer(Net(), min_ssim=1, passes=4)(X, Y), X)


def test_images_too_small_for_ssim_are_refused():
    with pytest.raises(InputError, match="at least 11 px"):
        SubtleTransfer(Net())(X[..., :10], Y)
