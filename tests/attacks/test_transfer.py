"""FastTransfer, SubtleTransfer and LatentTransfer: their formula, their work and their budgets."""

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
from lit_adv import FGSM, Classifier, FastTransfer, InputError, LatentTransfer, SubtleTransfer
from lit_adv.attacks.transfer.viewed import Plan
from lit_adv.core.batch import Batch
from lit_adv.metrics.quality import psnr, ssim
from lit_adv.models.probing import gradient_steadiness
from lit_adv.models.shaping import Shaping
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
    logits, own = F.adaptive_avg_pool2d(shown.requires_grad_(), 2).flatten(1), F.one_hot(Y, 12)
    loss = 0.7 * (logits.exp() * (1 - own)).sum(1).log() - (logits * own).sum(1)
    (gradient,) = torch.autograd.grad(loss.sum(), shown)
    for index in reversed(range(5)):
        width = 0.25 * inputs[index][..., ::3, ::3].abs().mean((1, 2, 3), keepdim=True)
        branch = 2 / 3 * gradient * (inputs[index] / width).sigmoid()
        if index == 3:
            branch = branch + 0.25 * norm(branch) * (shift / norm(shift)).nan_to_num()
        if index in (0, 1, 3):
            branch = 0.3 * branch + 0.7 * F.avg_pool2d(branch, 3, 1, 1)
        gradient = gradient + F.conv_transpose2d(branch, stages[index].weight, padding=1)
    return gradient


class FullStrength(FastTransfer):
    """Every part at once, as at 224 px, on images of any size."""

    def pushed_layers(self, member, images):
        return member.anatomy(images).spaced_stages()[-1:]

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
        gradient = gaussian_blur2d(gradient, 5, (0.5, 0.5), "constant")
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


class Wavy(nn.Module):
    def forward(self, x):
        return (50 * x).sin().mean((2, 3))


def test_a_network_whose_gradient_turns_quickly_spends_nearly_every_pass_on_views():
    assert FastTransfer(Wavy(), passes=9).plan(pictures(1, 224)) == Plan(1, 0, 9, 9)
    assert FastTransfer(Wavy(), passes=20).plan(pictures(1, 224)) == Plan(1, 1, 19, 19)
    assert FastTransfer(Wavy(), passes=20).plan(pictures(1, 56)) == Plan(0.25, 4, 15, 15)


def test_the_last_step_moves_only_the_images_that_the_views_left_unbroken():
    network, clean, steps = Wavy(), pictures(2, 224, dtype=torch.float64), []
    attack = FastTransfer(lambda x: 100 * network(x) + torch.tensor([30.0, 0, 0]), eps=8 / 255, passes=10)
    attack.watchers.append(steps.append)
    outcome = attack.attack(Batch.of(clean, torch.tensor([0, 1])))
    moved = (outcome.images != steps[-1].result()).flatten(1).any(1)
    assert moved.tolist() == [True, False] and outcome.cost.work == 2 * 10
    assert (outcome.images - clean).abs().max() <= 8.001 / 255


def test_the_views_image_stays_where_it_fools_the_surrogate():
    steps, attack = [], FastTransfer(small_cnn(0), eps=32 / 255, passes=10)
    attack.watchers.append(steps.append)
    clean = pictures(4, 32, dtype=torch.float64)
    images, plan = attack(clean), attack.plan(clean)
    assert len(steps) == plan.white_box_steps + plan.steps
    assert (images - steps[-1].result()).abs().mean() < (images - steps[plan.white_box_steps - 1].result()).abs().mean()


def test_only_a_network_without_residual_branches_gets_the_push():
    stages = [nn.Conv2d(3, 3, 3, padding=1) for _ in range(5)]
    plain = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    assert FastTransfer([plain, plain]).layers(X.float()) == [["3"], ["3"]]
    assert FastTransfer(plain, targeted=True).layers(X.float()) == FastTransfer(Staged()).layers(X.float()) == [[]]


@pytest.mark.parametrize(
    "attend",
    [
        F.scaled_dot_product_attention,
        partial(F.scaled_dot_product_attention, attn_mask=torch.zeros(4, 4)),
        lambda query, key, value: (query @ key.mT / 6**0.5).softmax(dim=-1) @ value,
    ],
)
def test_no_gradient_passes_through_the_attention_weights_however_they_are_written(attend):
    tokens = torch.randn(1, 2, 4, 6, generator=torch.Generator().manual_seed(0), requires_grad=True)
    weights = (tokens @ tokens.mT / 6**0.5).softmax(-1).detach()
    with Shaping(fixed_attention=True).applied(nn.Identity(), tokens, []):
        (gradient,) = torch.autograd.grad(attend(tokens, tokens, tokens).sum(), tokens)
    torch.testing.assert_close(gradient, weights.mT @ torch.ones_like(tokens))


@pytest.mark.parametrize(("shape", "dim"), [((3, 3), -1), ((2, 3, 3, 3), 1), ((2, 3, 1, 1), -1)])
def test_a_softmax_over_the_classes_keeps_its_gradient(shape, dim):
    logits = torch.zeros(shape, requires_grad=True)
    with Shaping(fixed_attention=True).applied(nn.Identity(), logits, []):
        assert logits.softmax(dim).requires_grad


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


@pytest.mark.parametrize("make", [SubtleTransfer, LatentTransfer])
def test_images_too_small_for_ssim_are_refused(make):
    with pytest.raises(InputError, match="at least 11 px"):
        make(Net(), vae=tiny_vae())(X[..., :10], Y)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.floats(0, 0.3), st.integers(0, 99))
def test_no_image_loses_more_of_its_reconstructions_ssim_than_allowed(drop, seed):
    clean = torch.cat([pictures(2, seed=seed), torch.zeros(1, 3, 24, 24)])
    outcome = LatentTransfer(Net(), vae=tiny_vae(), max_ssim_drop=drop, passes=6).attack(Batch.of(clean))
    first = ssim(outcome.reconstruction, clean)
    assert (ssim(outcome.images, clean) >= first - drop * first.abs()).all()


def test_an_image_beyond_the_drop_is_blended_only_as_far_as_it_must_be():
    space = LatentTransfer(Net(), vae=tiny_vae()).space
    space.clean, space.reconstruction, space.first, space.allowed = X, X, 1, 0.05
    assert ssim(space.within_drop(X.flip(-1)), X).tolist() == pytest.approx([0.955] * 3, abs=0.005)


@pytest.mark.parametrize("passes", [2, 13, 30])
def test_the_decoder_runs_at_most_twelve_times_whatever_the_passes(passes):
    steps, attack = [], LatentTransfer(timm.create_model("test_resnet"), vae=tiny_vae(), passes=passes)
    attack.watchers.append(steps.append)
    assert 0.9 * passes <= attack.attack(Batch.of(X[:1].float())).cost.work <= passes
    assert 2 <= len(steps) <= 12
