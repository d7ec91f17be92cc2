import pytest
import timm
import torch
from torch import nn

from benchmarks.masks import adaptive_accuracy, masks, sealed
from lit_adv import InputError
from lit_adv.audit import Audit
from lit_adv.audit.schema import Finding
from lit_adv.core.batch import Batch
from lit_adv.core.pixels import quantise
from tests.support import pictures

IMAGES, EPS = pictures(20, 16), 6 / 255
with torch.random.fork_rng([]):
    torch.manual_seed(0)
    NET = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.Softplus(), nn.Flatten(), nn.Linear(32, 4)).requires_grad_(False)
# Smooth filters, so that some images hold.
NET[0].weight.copy_(NET[0].weight[..., :1, :1].clone())
NET[-1].bias -= NET(IMAGES).mean(0)
LABELS = NET(IMAGES).argmax(1)


def audited(model, eps=EPS, images=IMAGES, labels=LABELS, **settings):
    audit, batch = Audit(model, eps=eps, **{"queries": 30} | settings), Batch.of(images, labels)
    audit.attacker = audit.examine(batch.rows(range(min(8, len(batch)))), images.device)
    outcome = audit.attack(batch)
    return audit.attacker.plan, [Finding(**each) for each in outcome.findings], outcome.images


def fired(plan):
    return {check.name for check in plan.checks if check.fired}


def holding(findings, eps=EPS):
    return sum(each.holds(eps) for each in findings)


@pytest.mark.parametrize("name", [name for name in masks(NET) if not name.startswith(("sealed", "noise"))])
def test_a_masked_model_is_reported_as_an_adaptive_attack_finds_it(name):
    masked = masks(NET)[name]
    plan, findings, _ = audited(masked.model)
    expected = len(IMAGES) * adaptive_accuracy(masked, IMAGES, LABELS, EPS, steps=4)
    assert 0 < holding(findings) <= expected + 1 < sum(each.right for each in findings) - 2
    assert fired(plan) or name in ("none", "logits × 100")


@pytest.mark.parametrize("architecture", ["test_vit", "test_efficientnet"])
def test_an_honest_model_gets_one_attack_and_no_query(architecture):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        size = {"img_size": 16, "patch_size": 4, "depth": 1} if "vit" in architecture else {}
        model = timm.create_model(architecture, num_classes=4, **size).eval()
    plan, findings, _ = audited(model, 32 / 255, IMAGES[:2], model(IMAGES[:2]).argmax(1))
    assert plan.means == ["gradient"] and not fired(plan)
    assert not any(spent.queries for each in findings for spent in each.spent)


@pytest.mark.parametrize(("norm", "budgets"), [("linf", (12 / 255, 0, 3 / 255, EPS)), ("l2", (0.5, 0.2))])
def test_each_break_is_an_8_bit_image_within_its_eps_and_counts_at_every_larger_one(norm, budgets):
    labels = torch.cat([(LABELS[:2] + 1) % 4, LABELS[2:]])
    _, findings, images = audited(NET, budgets, labels=labels, norm=norm)
    moved = (images - IMAGES).flatten(1).norm(torch.inf if norm == "linf" else 2, 1)
    assert torch.equal(images, quantise(images)) and not any(each.holds(0) for each in findings[:2])
    for finding, distance, answer in list(zip(findings, moved, NET(images).argmax(1), strict=True))[2:]:
        assert (finding.broken_at is None) == (answer == finding.label)
        assert distance <= (finding.broken_at or max(budgets)) + 1e-6
    counts = [holding(findings, eps) for eps in sorted(budgets)]
    assert counts == sorted(set(counts), reverse=True)


@pytest.mark.parametrize("name", ["sealed, scores", "sealed, classes"])
def test_a_sealed_model_is_broken_by_queries_within_their_budget(name):
    plan, findings, _ = audited(masks(NET)[name].model, 16 / 255, queries=200)
    assert plan.means == ["scores", "answers"][name.endswith("classes") :]
    assert holding(findings, 16 / 255) <= len(IMAGES) / 2
    assert (
        sum(each.spent[0].queries for each in findings) > 0 and max(each.spent[0].queries for each in findings) <= 200
    )


def test_the_error_that_kept_a_model_sealed_is_told():
    def refusing(images):
        if images.requires_grad:
            raise RuntimeError("no gradients here")
        return NET(images)

    assert "no gradients here" in audited(refusing, images=IMAGES[:2], labels=LABELS[:2])[0].checks[2].found


def test_without_a_gradient_or_queries_there_is_no_figure():
    with pytest.raises(InputError, match="needs --queries above 0"):
        audited(sealed(NET), queries=0)


def test_a_gradient_that_lies_deep_inside_loses_to_queries_and_the_audit_spends_more():
    def misleading(images):
        features = NET[:3](images)
        if features.requires_grad:
            features.register_hook(lambda gradient: gradient.flip(1))
        return NET[3](features)

    plan, findings, _ = audited(misleading, 12 / 255, queries=200)
    assert "queries against gradients" in fired(plan) and plan.effort == 2
    assert any(each.broken_by == "scores" for each in findings)


def test_a_model_that_nothing_can_break_fires_the_huge_eps_check():
    plan, findings, _ = audited(lambda x: NET(x) + torch.tensor([1e3, 0, 0, 0]), labels=0 * LABELS)
    assert "huge eps" in fired(plan) and holding(findings) == len(IMAGES)


def test_an_image_without_a_gradient_is_queried_though_the_sample_had_none_like_it():
    def flat_when_dark(images):
        return torch.where(images.mean((1, 2, 3))[:, None] < 0.2, sealed(NET)(images), NET(images))

    images = torch.cat([IMAGES[:8], quantise(IMAGES[:2] / 10)])
    plan, findings, _ = audited(flat_when_dark, 2 / 255, images, NET(images).argmax(1))
    assert plan.means == ["gradient"]
    assert [each.spent[0].queries > 0 for each in findings] == [False] * 8 + [True] * 2


def test_flips_by_chance_are_no_breaks():
    def guessing(images):
        # The label in 7 draws of 10, whatever the pixels.
        return (torch.rand(len(images)) > 0.7).long()

    plan, findings, _ = audited(guessing, images=IMAGES[:6], labels=0 * LABELS[:6], queries=24)
    assert plan.is_random and holding(findings) == 6
    assert all(0.5 < each.clean.confidence < 0.9 and each.spent[0].queries for each in findings)


def test_a_noisy_model_is_broken_where_the_quiet_one_is():
    quiet = audited(NET, 24 / 255, IMAGES[:3], LABELS[:3])[1]
    plan, findings, _ = audited(lambda x: NET(x + 0.05 * torch.randn_like(x)), 24 / 255, IMAGES[:3], LABELS[:3])
    assert plan.is_random and any(each.right for each in findings)
    assert holding(findings, 24 / 255) == holding(quiet, 24 / 255) == 0


def test_faint_noise_behind_bare_classes_is_noticed():
    generator = torch.Generator().manual_seed(0)
    faint = sealed(lambda x: NET(x + 0.02 * torch.randn(x.shape, generator=generator)).argmax(1))
    assert audited(faint, images=IMAGES[:8], labels=LABELS[:8], queries=1)[0].is_random


def test_a_defence_is_attacked_through():
    _, findings, images = audited(NET, defence="bits:4")
    defended = NET((images * 15).round() / 15).argmax(1)
    assert [each.holds(EPS) for each in findings] == (defended == LABELS).tolist()
    assert holding(findings) <= holding(audited(NET)[1]) + 2
