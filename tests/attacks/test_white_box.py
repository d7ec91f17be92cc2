"""WorstCase, APGD and Square: their formulas, and what sets them apart from the attacks that return a last iterate."""

import math
from itertools import pairwise

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lit_adv import APGD, Classifier, InputError, RunError, Square, WorstCase
from lit_adv.attacks.query.square import bumps, first_shift, moved_mass, side_at
from lit_adv.attacks.white_box.apgd import checkpoints
from lit_adv.attacks.white_box.regions import Sphere
from lit_adv.attacks.white_box.soft import Softening, SoftRelus
from lit_adv.core.batch import Batch
from lit_adv.core.draws import Draws
from tests.support import pictures

IMAGES = pictures(6, size=8, dtype=torch.float64)
ALL = [(WorstCase, {}), (APGD, {"steps": 10}), (Square, {"queries": 60})]


def network(classes=5, hidden=(24,), seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        sizes, layers = [192, *hidden], [nn.Flatten()]
        for before, after in zip(sizes, hidden, strict=False):
            layers += [nn.Linear(before, after), nn.ReLU()]
        return nn.Sequential(*layers, nn.Linear(sizes[-1], classes)).double().eval()


def margins(model, images, labels):
    logits = model(images).detach()
    return logits.scatter(1, labels[:, None], -math.inf).amax(1) - logits.gather(1, labels[:, None])[:, 0]


def watched(attack, images, labels):
    steps = []
    attack.watchers.append(steps.append)
    return attack(images, labels), steps


@pytest.mark.parametrize("classes", [2, 10, 1000])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_worst_case_finds_the_exact_radius_of_a_linear_model(classes, norm):
    model, image = network(classes, hidden=()), IMAGES[:1] / 2 + 0.25
    logits, weight = model(image)[0].detach(), model[1].weight.detach()
    label = logits.argmax()
    slopes = (weight - weight[label]).norm(1 if norm == "linf" else 2, dim=1)
    radius = float(((logits[label] - logits) / slopes).nan_to_num(math.inf).min())
    for share in (0.8, 1.005):
        found = WorstCase(model, eps=share * radius, norm=norm, rounding=False)(image, label[None])
        assert (model(found).argmax() != label) == (share > 1)
        assert (found - image).norm(math.inf if norm == "linf" else 2) <= share * radius + 1e-12


def test_in_l2_it_finds_a_unit_that_only_a_large_move_of_one_pixel_wakes():
    model = network(classes=2, hidden=(2,))
    hidden, head = model[1], model[3]
    hidden.weight.data = torch.stack([torch.ones(192) / 192, torch.eye(192)[7]]).double()
    hidden.bias.data = torch.tensor([0.0, -0.9]).double()
    head.weight.data, head.bias.data = torch.tensor([[0, 0], [1, 30]]).double(), torch.tensor([1.5, 0]).double()
    image, label = torch.full_like(IMAGES[:1], 0.4), torch.tensor([0])
    assert margins(model, APGD(model, norm="l2", eps=0.9)(image, label), label) < 0
    assert margins(model, WorstCase(model, norm="l2", eps=0.9)(image, label), label) > 0


def test_a_target_must_pass_every_other_class():
    model = network()
    targets = model(IMAGES).argsort(1)[:, 2]
    assert torch.equal(model(WorstCase(model, eps=0.1, targeted=True)(IMAGES, None, targets)).argmax(1), targets)


@pytest.mark.parametrize(("kind", "settings"), ALL)
@pytest.mark.parametrize("budget", [{"eps": 2 / 255}, {"eps": 0.05, "norm": "l2"}])
def test_the_result_is_the_best_8_bit_image_that_the_model_saw(kind, settings, budget):
    model = network()
    model[-1].bias.data[0] += 1
    labels = torch.zeros(6, dtype=torch.long)
    found, steps = watched(kind(model, **budget | settings), IMAGES, labels)
    best = margins(model, IMAGES, labels)
    for step in steps:
        assert torch.equal((step.preview * 255).round() / 255, step.preview)
        rows = torch.tensor([int(name) for name in step.job.ids])
        best.scatter_reduce_(0, rows, margins(model, step.preview, step.job.labels), "amax")
    assert (best > margins(model, IMAGES, labels)).any()
    torch.testing.assert_close(margins(model, found, labels), best)


@pytest.mark.parametrize(("kind", "settings"), ALL)
def test_a_misclassified_image_is_left_as_it_is(kind, settings):
    outcome = kind(model := network(), **settings).attack(Batch.of(IMAGES, model(IMAGES).argmin(1)))
    assert torch.equal(outcome.images, IMAGES) and outcome.cost.work == 3 and not outcome.stalled.any()


@pytest.mark.parametrize(("kind", "settings"), ALL)
def test_only_floats_can_move_by_less_than_a_level(kind, settings):
    found = kind(network(), eps=0.001, rounding=False, **settings)(IMAGES)
    assert float((found - IMAGES).abs().max()) == pytest.approx(0.001)
    with pytest.raises(InputError, match="less than one 8-bit level"):
        kind(network(), eps=0.001)


@pytest.mark.parametrize(("kind", "settings"), ALL)
def test_a_nan_is_no_robustness(kind, settings):
    model = network()

    def poisoned(images):
        moved = (images[:, None] - IMAGES).abs().flatten(2).amax(2).amin(1, keepdim=True)
        return model(images) + torch.where((moved > 0.005) & (moved < 0.01), math.nan, 0)

    model[-1].bias.data[0] += 1
    with pytest.raises(RunError, match="NaN"):
        kind(poisoned, eps=2 / 255, **settings)(IMAGES)


def near_miss():
    """A model, and its labels. At eps 4/255 the first image just holds, and the others break or hold easily."""
    model = network(hidden=(24, 24))
    model[-1].bias.data[0] += 1
    labels = torch.zeros(6, dtype=torch.long)
    left = margins(model, WorstCase(model, eps=4 / 255)(IMAGES, labels), labels)
    model[-1].bias.data[0] += left[0] + 4e-4
    return model, labels


def test_effort_follows_each_images_own_progress_whatever_the_logits_scale():
    model, labels = near_miss()
    attack = WorstCase(model, eps=4 / 255)
    together = attack.attack(Batch.of(IMAGES, labels))
    alone = [attack.attack(Batch.of(IMAGES[row, None], labels[:1])) for row in range(6)]
    assert torch.equal(torch.cat([each.images for each in alone]), together.images)
    work = [each.cost.work for each in alone]
    assert sum(work) == together.cost.work and work[0] > 20 * min(work)
    for layer in (model[-1].weight, model[-1].bias):
        layer.data *= 2**20
    assert torch.equal(attack(IMAGES, labels), together.images)


def test_more_effort_only_adds_and_the_seed_moves_the_restarts():
    model = network()
    model[-1].bias.data[0] += 0.2
    labels = torch.zeros(6, dtype=torch.long)
    outcomes = [WorstCase(model, eps=2 / 255, effort=level).attack(Batch.of(IMAGES, labels)) for level in (1, 2, 3)]
    for less, more in pairwise(outcomes):
        assert more.cost.work > 2 * less.cost.work
        assert (margins(model, more.images, labels) >= margins(model, less.images, labels)).all()
    starts = [watched(WorstCase(model, eps=2 / 255, seed=seed), IMAGES, labels)[1][12].preview for seed in (0, 1)]
    assert not torch.equal(*starts)


def test_a_break_that_only_16_bits_see_does_not_end_the_search():
    class Biased(nn.Sequential):
        def forward(self, images):
            return super().forward(images) - 0.02 * (images.dtype == torch.bfloat16) * F.one_hot(torch.tensor(0), 5)

    model, labels = Biased(*network(hidden=())).float(), torch.zeros(1, dtype=torch.long)
    image = IMAGES[:1].float()
    model[-1].bias.data[0] += margins(model, image, labels)[0] + 0.01
    assert margins(model, WorstCase(model, eps=4 / 255, precision="bf16")(image, labels), labels) > 0


class Noisy(nn.Sequential):
    def forward(self, images):
        return super().forward(images + 0.1 * torch.randn_like(images))


@pytest.mark.parametrize(("kind", "settings"), ALL)
def test_draws_are_spent_only_on_a_random_model(kind, settings):
    def work(model, draws):
        model[-1].bias.data[0] += 50
        return kind(model, eps=1 / 255, draws=draws, **settings).attack(Batch.of(IMAGES[:1])).cost.work

    assert work(network(), 3) == work(network(), 2)
    assert work(Noisy(*network()), 3) > 1.4 * work(Noisy(*network()), 2)


def test_a_chance_flip_does_not_end_the_search():
    model = Noisy(*network())
    labels = network()(IMAGES).argmax(1)
    found = WorstCase(model, eps=0.1)(IMAGES, labels)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        assert (model(found.repeat(100, 1, 1, 1)).argmax(1) == labels.repeat(100)).double().mean() < 0.05


def test_images_with_no_gradient_are_attacked_from_random_starts():
    def flat_nearby(images):
        distance = (images[:, None] - IMAGES).abs().flatten(2).mean(2).amin(1)
        rival = (distance - 0.02).clamp(min=0) * 100
        return torch.stack([torch.ones_like(rival), rival], 1)

    labels = torch.zeros(6, dtype=torch.long)
    outcome = WorstCase(flat_nearby, eps=0.06).attack(Batch.of(IMAGES, labels))
    assert flat_nearby(outcome.images).argmax(1).all() and not outcome.stalled.any()


@pytest.mark.parametrize("relu", [F.relu, torch.relu, torch.Tensor.relu_, nn.ReLU(inplace=True)])
def test_soft_relus_keep_the_values_and_pass_gradient_by_how_far_their_inputs_moved(relu):
    clean, anchors = torch.linspace(-1, 1, 16).view(2, 2, 2, 2).requires_grad_(), []
    with SoftRelus(2, anchors, None):
        relu(clean.clone())
    moves, pull = torch.tensor([0.1, -0.4]).view(2, 1, 1, 1), torch.tensor([-1.0, 2.0]).expand(2, 2, 2, 2)
    with SoftRelus(2, anchors, Softening(torch.tensor(2.0), torch.tensor(-0.5))):
        output = relu(clean + moves)
    widths = moves.abs() * torch.where(pull > 0, 1.0, 1 / 3)
    assert torch.equal(output, (clean + moves).relu())
    torch.testing.assert_close(torch.autograd.grad(output, clean, pull)[0], pull * ((clean + moves) / widths).sigmoid())


def test_the_l2_projection_is_the_nearest_point_and_rounding_keeps_the_budget_in_use():
    sphere, far = Sphere(1.0, True), IMAGES + Draws.for_images(IMAGES, 0).normal(3, 8, 8) / 4
    sphere.around(IMAGES)
    tries = (IMAGES + (far - IMAGES) * torch.linspace(0, 1, 2001).view(-1, 1, 1, 1, 1)).clamp(0, 1)
    last = ((tries - IMAGES).flatten(2).norm(dim=2) <= 1).sum(0) - 1
    torch.testing.assert_close(sphere.project(far), tries[last, range(6)], atol=1e-3, rtol=0)
    # No pixel moves by half a level, so plain rounding would leave nothing.
    tiny = 0.45 / 255 * Draws.for_images(IMAGES, 0).within(1, 3, 8, 8)
    lengths = (Sphere(0.014, True).round_inside(IMAGES + tiny, IMAGES) - IMAGES).flatten(1).norm(dim=1)
    assert lengths.min() > 0.012 and lengths.max() <= 0.014


def test_apgd_checkpoints_are_the_papers():
    assert checkpoints(100) == [22, 41, 57, 70, 80, 87, 93, 99]


@pytest.mark.parametrize("loss", ["ce", "dlr"])
def test_apgd_follows_its_formula(loss):
    model, image, eps = network(hidden=(24, 24)), IMAGES[:1], 0.2
    label = model(image).argmax(1)
    steps = watched(APGD(model, eps=eps, steps=40, loss=loss, rounding=False), image, label)[1]

    def at(point):
        point = point.clone().requires_grad_()
        logits = model(point)[0]
        top, other = logits.sort(descending=True).values, logits[torch.arange(5) != label].max()
        value = F.cross_entropy(logits, label[0]) if loss == "ce" else (other - logits[label[0]]) / (top[0] - top[2])
        return float(value.detach()), point.detach(), torch.autograd.grad(value, point)[0]

    def project(point):
        return point.clamp(image - eps, image + eps).clamp(0, 1)

    point = previous = steps[0].preview
    size, seen, last, halved, reviewed = 2 * eps, [], 0, True, None
    for number, step in enumerate(steps):
        torch.testing.assert_close(step.preview, point)
        seen.append(at(point))
        best, gradient = max(seen, key=lambda each: each[0]), seen[-1][2]
        if number in checkpoints(40):
            rises = sum(seen[each + 1][0] > seen[each][0] for each in range(last, number))
            halved = rises <= 0.75 * (number - last) or (not halved and best[0] <= reviewed)
            last, reviewed = number, best[0]
            if halved:
                size, point, gradient = size / 2, best[1], best[2]
        ahead = project(point + size * gradient.sign())
        with_inertia = project(point + 0.75 * (ahead - point) + 0.25 * (point - previous))
        previous, point = point, with_inertia if number else ahead
    assert len(steps) == 41 and size < eps


def test_dlr_names_the_classes_that_it_needs():
    with pytest.raises(InputError, match="needs 3 classes"):
        APGD(network(classes=2), loss="dlr")(IMAGES)


def test_square_starts_from_stripes_and_redraws_one_square_of_the_scheduled_side():
    model, image = network(), IMAGES[:1] / 2 + 0.25
    model[-1].bias.data[0] += 50
    _, steps = watched(Square(model, eps=0.05, queries=70, rounding=False), image, torch.tensor([0]))
    best = steps[0]
    assert torch.allclose(best.preview - image, (best.preview - image)[:, :, :1]) and len(steps) == 70
    for step in steps[1:]:
        assert torch.allclose((step.preview - image).abs(), torch.tensor(0.05).double())
        changed = ((step.preview - best.preview).abs() > 1e-9)[0].any(0).nonzero()
        side = round(math.sqrt(64 * (0.8 if step.index <= 11 else 0.4 if step.index <= 51 else 0.2)))
        assert side_at(step.index - 1, 0.8, 8, 8) == side
        assert not len(changed) or (changed.amax(0) - changed.amin(0)).max() < side
        best = step if step.loss > best.loss else best
    assert best is not steps[0]


def test_square_in_l2_moves_mass_between_two_squares():
    draws = Draws.for_images(images := pictures(4, size=20, dtype=torch.float64), 0)
    before = first_shift(images, "l2", 2.0, draws)
    places = torch.tensor([0.0, 0.0, 0.99, 0.99, 0.0, 0.0, 0.9, 0.9]).expand(4, -1)
    after = moved_mass(before, 5, 2.0, places)
    assert torch.allclose(after.flatten(1).norm(dim=1), torch.tensor(2.0).double())
    assert not after[..., 15:, 15:].any() and torch.allclose(after[..., 5:15, :], before[..., 5:15, :])
    assert (bumps(5)[:2] > 0).all() and (bumps(5)[2:] < 0).all() and bumps(5)[3, 2] == bumps(5).min()


@pytest.mark.parametrize("budget", [{"eps": 0.1}, {"eps": 1.5, "norm": "l2"}])
def test_square_breaks_a_model_that_gives_only_scores(budget):
    model = network()
    labels = model(IMAGES).argmax(1)
    scores = Classifier(lambda images: model(images.double()).detach().numpy())
    outcome = Square(scores, queries=1000, **budget).attack(Batch.of(IMAGES, labels))
    assert (model(outcome.images).argmax(1) != labels).all()
    assert outcome.cost.passes == 0 and outcome.cost.forward_passes < 3000
