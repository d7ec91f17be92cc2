import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from lit_adv.core.statistics import mean_of_ratios
from lit_adv.reporting.significance import holm, paired


def compared(first, second):
    return paired(*(mean_of_ratios(np.atleast_2d(x), np.ones_like(np.atleast_2d(x))) for x in (first, second)))


def test_students_sleep_data():
    first = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    second = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    found, expected = compared(first, second), stats.ttest_rel(first, second)
    assert (found.value, *found.interval) == pytest.approx((1.58, *expected.confidence_interval()))
    # All nine who differ do so the same way, which is the least likely outcome of a sign test.
    assert found.p == pytest.approx(stats.binomtest(9, 9).pvalue) and found.p > expected.pvalue


@pytest.mark.parametrize("rows", [1, 6])
def test_models_and_seeds_of_one_image_are_one_observation(rows):
    first, second = np.random.default_rng(rows).random((2, rows, 200)) < [[[0.55]], [[0.5]]]
    found, expected = compared(first, second), stats.ttest_rel(first.mean(0), second.mean(0))
    assert (found.p, *found.interval) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


@pytest.mark.parametrize(("differing", "images"), [(0, 10), (1, 1), (4, 4), (4, 1000), (5, 100)])
def test_few_differing_images_get_mcnemars_exact_p(differing, images):
    found = compared(np.arange(images) < differing, np.zeros(images))
    assert found.p == pytest.approx(mcnemar([[0, differing], [0, images - differing]]).pvalue)
    assert (found.interval is None) == (differing in (0, images))


@pytest.mark.parametrize(("images", "rate"), [(30, 0.5), (100, 0.95), (300, 0.3)])
def test_equal_attacks_differ_in_at_most_one_test_of_twenty(images, rate):
    generator, found = np.random.default_rng(0), []
    for _ in range(1000):
        right = generator.random((4, images)) < 0.8
        # Each attack has its own luck with an image, which all four models share.
        luck = generator.normal(size=images) + generator.normal(size=(2, 1, images))
        hits = (luck + generator.normal(size=(2, 4, images))) / 3**0.5 < stats.norm.ppf(rate)
        found.append(paired(*(mean_of_ratios(each & right, right) for each in hits)).p < 0.05)
    assert 0.015 < np.mean(found) < 0.065


@given(st.lists(st.floats(0, 0.99), min_size=1, max_size=12))
def test_holm(p_values):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gc.collect", lambda: 0)  # statsmodels collects on every call
        assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
