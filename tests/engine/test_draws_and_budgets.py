import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from lit_adv.core.draws import Draws
from lit_adv.engine.spaces import L2Ball, LinfBall
from tests.support import pictures

X = pictures(3, 12)


def test_draws_follow_their_distributions():
    draws = Draws.for_images(X, 0)
    assert scipy.stats.kstest(draws.uniform(5000).flatten(), "uniform").pvalue > 0.01
    assert scipy.stats.kstest(draws.normal(5000).flatten(), "norm").pvalue > 0.01
    assert draws.integers(3, 100).unique().tolist() == [0, 1, 2]


def test_streams_are_unrelated():
    root = Draws.for_images(X, 0)
    streams = [
        root,
        root,
        root.at(0),
        root.at(1),
        root.at(0).at(1),
        root.at(1).at(0),
        root.of_copy(1),
        Draws.for_images(X, 1),
    ]
    correlations = torch.cat([stream.uniform(10_000) for stream in streams]).corrcoef()
    assert (correlations - torch.eye(len(correlations))).abs().max() < 0.05


def test_one_changed_level_changes_an_images_draws_alone():
    edited = X.clone()
    edited[0, 0, 0, 0] = (edited[0, 0, 0, 0] - 1 / 255).abs()
    assert (Draws.for_images(X, 0).uniform() != Draws.for_images(edited, 0).uniform()).tolist() == [True, False, False]


@given(st.floats(1 / 255, 0.5), st.integers(0, 1000))
def test_rounding_never_leaves_the_linf_ball(eps, seed):
    settled = LinfBall(eps).round_inside(pictures(3, 12, seed + 1), X)
    assert torch.equal(settled, (settled * 255).round() / 255)
    assert (settled - X).abs().max() <= eps + 1e-6


@given(st.floats(0, 5), st.integers(0, 1000))
def test_rounding_never_leaves_the_l2_ball(eps, seed):
    settled = L2Ball(eps).round_inside(pictures(3, 12, seed + 1), X)
    distances = (settled - X).flatten(1).norm(dim=1)
    assert torch.equal(settled, (settled * 255).round() / 255)
    assert eps - 0.05 <= distances.min() and distances.max() <= eps + 1e-6
