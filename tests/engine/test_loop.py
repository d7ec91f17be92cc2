import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from lit_adv import PixelAttack
from lit_adv.engine.loop import Phase, run
from lit_adv.engine.objectives import Classification, cross_entropy
from lit_adv.engine.spaces import L2Ball, LinfBall
from lit_adv.engine.tracker import Tracker
from lit_adv.engine.updates import Momentum
from tests.support import Net, pictures

X = pictures(4, dtype=torch.float64)
NET = Net().double()
Y = NET(X).argmax(1)


def gradient(loss, logits, classes):
    logits = logits.clone().requires_grad_()
    return torch.autograd.grad(loss(logits, classes).sum(), logits)[0]


@given(st.integers(0, 999), st.integers(2, 20), st.floats(0.01, 1e4))
def test_cross_entropy_keeps_its_direction_at_any_scale_and_its_length_until_it_saturates(seed, classes, scale):
    logits = scale * torch.randn(8, classes, generator=torch.Generator().manual_seed(seed))
    labels = torch.cat([logits[:4].argmax(1), logits[4:].argmin(1)])
    own, found = F.one_hot(labels, classes), gradient(cross_entropy, logits, labels)
    direction = logits.double().masked_fill(own.bool(), -torch.inf).softmax(1) - own
    weight = (1 - (logits.double().softmax(1) * own).sum(1, keepdim=True)).clamp(min=1.0156e-6)
    torch.testing.assert_close(found.double() / weight, direction, atol=5e-3, rtol=0)
    torch.testing.assert_close(cross_entropy(logits, labels), F.cross_entropy(logits, labels, reduction="none"))


def through_the_loop(make_phase):
    results = []

    class Plain(PixelAttack):
        def craft(self, job):
            job.watchers = [lambda step: results.append(step.loss)]
            phase = make_phase(job)
            results.append(phase.space.round_inside(run(phase, job), job.images))
            return job.images

    Plain(NET)(X, Y)
    return results[-1], torch.stack(results[:-1])


@pytest.mark.parametrize(("ball", "radii"), [(LinfBall, [0, 2 / 255, 0.03, 0.2]), (L2Ball, [0, 0.1, 0.5, 2.0])])
def test_each_image_may_have_its_own_eps(ball, radii):
    def images(space):
        return through_the_loop(lambda job: Phase(3, space, Classification(), Momentum(0.3)))[0]

    together = images(ball(0.5, random_start=True).with_radii(torch.tensor(radii, dtype=torch.float64)))
    for row, eps in enumerate(radii):
        assert torch.equal(together[row], images(ball(eps, random_start=True))[row])


def test_a_tracker_returns_the_best_iterate_and_not_the_last():
    def overshooting(job):
        return Phase(12, LinfBall(128 / 255), Classification(), Momentum(128 / 255, 0), tracker=Tracker(job.images))

    best, losses = through_the_loop(overshooting)
    assert (losses.argmax(0) < 11).any()
    torch.testing.assert_close(F.cross_entropy(NET(best), Y, reduction="none"), losses.amax(0))
