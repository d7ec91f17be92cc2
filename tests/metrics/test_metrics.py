import math

import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from lit_adv.core.gaussian import gaussian
from lit_adv.metrics import SDM, Accuracy, AttackSuccessRate, DeltaAccuracy, DestructionRate, quality
from lit_adv.metrics.rates import wilson_interval
from tests.support import pictures

LABELS = torch.zeros(1000, dtype=torch.long)


def with_accuracy(accuracy):
    return (torch.arange(1000) >= round(1000 * accuracy)).long()


@pytest.mark.parametrize(
    ("before", "after", "ssim_before", "ssim_after", "expected"),
    [(0.741, 0.002, 1, 0.6265, 21.6), (0.811, 0.021, 0.7617, 0.7356, 152.3)],
)
def test_sdm_gives_the_authors_figures(before, after, ssim_before, ssim_after, expected):
    ssim = [torch.full((1000,), float(value)) for value in (ssim_after, ssim_before)]
    assert round(float(SDM()(with_accuracy(before), with_accuracy(after), LABELS, *ssim)), 1) == expected


def test_delta_accuracy_gives_the_papers_convnext_row():
    pairs = [(0.837, 0.02), (0.834, 0.39), (0.847, 0.259), (0.741, 0.548)]
    deltas = [DeltaAccuracy()(with_accuracy(before), with_accuracy(after), LABELS) for before, after in pairs]
    assert float(sum(deltas) / 4) == pytest.approx(0.6158, abs=1e-4)


def test_one_image_broken_and_one_repaired():
    clean, adversarial, labels = torch.tensor([0, 1]), torch.tensor([1, 0]), LABELS[:2]
    assert Accuracy()(adversarial, labels) == 0.5
    assert DeltaAccuracy()(clean, adversarial, labels) == 0
    assert AttackSuccessRate()(clean, adversarial, labels) == 1


def test_destruction_counts_only_successful_images():
    clean, adversarial, corrupted = torch.tensor([[0, 0, 0, 0, 1], [1, 1, 1, 0, 1], [0, 1, 2, 0, 0]])
    assert DestructionRate()(clean, adversarial, corrupted, LABELS[:5]) == pytest.approx(1 / 3)


def test_undefined_values_are_nan():
    right, wrong, half = LABELS[:2], LABELS[:2] + 1, torch.full((2,), 0.5)
    undefined = [
        AttackSuccessRate()(wrong, wrong, right),
        DeltaAccuracy()(wrong, right, right),
        DestructionRate()(right, right, right, right),
        SDM()(wrong, wrong, right, half),
        SDM()(right, wrong, right, half, half),
        SDM()(right, wrong, right, half + 0.1, half),
    ]
    assert all(math.isnan(value) for value in undefined)


def test_logits_are_accepted_but_not_nan():
    assert Accuracy()(torch.tensor([[2.0, 1.0], [0.0, 1.0]]), LABELS[:2]) == 0.5
    with pytest.raises(ValueError, match="NaN"):
        Accuracy()(torch.full((2, 3), torch.nan), LABELS[:2])


@given(st.lists(st.integers(0, 1000), max_size=4))
def test_sdm_does_not_depend_on_the_batches(cuts):
    columns = with_accuracy(0.8), with_accuracy(0.3), LABELS, torch.linspace(0.2, 0.9, 1000)
    metric = SDM().bfloat16()
    for batch in zip(*(column.tensor_split(sorted(cuts)) for column in columns), strict=True):
        metric.update(*batch)
    assert metric.compute() == SDM()(*columns)


@given(st.integers(0, 50), st.integers(1, 50))
def test_intervals_are_wilsons(hits, misses):
    expected = scipy.stats.binomtest(hits, hits + misses).proportion_ci(method="wilson")
    assert wilson_interval(hits, hits + misses) == pytest.approx(tuple(expected), abs=1e-6)


def test_ssim_and_psnr_match_scikit_image():
    clean = pictures(3, 40)
    noisy = (clean + 0.05 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))).clamp(0, 1)
    options = {"channel_axis": 0, "data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}
    pairs = list(zip(clean.numpy(), noisy.numpy(), strict=True))
    assert quality.ssim(noisy, clean).tolist() == pytest.approx(
        [structural_similarity(*p, **options) for p in pairs], abs=1e-4
    )
    assert quality.psnr(noisy, clean).tolist() == pytest.approx([peak_signal_noise_ratio(*p) for p in pairs], abs=1e-4)
    assert quality.ssim(clean, clean).tolist() == [1, 1, 1]


@pytest.mark.parametrize("padding", [0, 2])
def test_the_gaussian_filter_has_the_right_gradient(padding):
    images = torch.rand(2, 3, 7, 8, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: gaussian(x, 5, 1.0, padding), images, fast_mode=True)
