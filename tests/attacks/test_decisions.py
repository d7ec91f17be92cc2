import pytest
import torch

from lit_adv import Classifier
from lit_adv.attacks.query.decisions import distances, search_answers
from lit_adv.core.draws import Draws
from lit_adv.core.pixels import quantise
from lit_adv.engine.job import Job
from lit_adv.engine.spaces import L2Ball, LinfBall
from lit_adv.models.surrogate import Surrogate
from lit_adv.models.traits import Offer

WEIGHTS = (
    torch.randn(1, 1, 4, 4, generator=torch.Generator().manual_seed(0)).repeat_interleave(3, 2).repeat_interleave(3, 3)
)
NOISE = torch.rand(6, 1, 12, 12, generator=torch.Generator().manual_seed(1))
IMAGES = quantise(0.5 - 0.05 * WEIGHTS.sign() + 0.02 * (NOISE - 0.5))


def score(images):
    return ((images - 0.5) * WEIGHTS).sum((1, 2, 3))


def search(images, ball, tries):
    model = Classifier(lambda x: (score(x) > 0).long())
    surrogate = Surrogate([model], [[]], "fp32", images, Offer.PREDICTIONS)
    job = Job(images, torch.zeros(len(images)).long(), None, "x" * len(images), Draws.for_images(images, 0), surrogate)
    return search_answers(job, ball, tries, images), surrogate.cost.forward_passes


@pytest.mark.parametrize(("kind", "dual"), [(LinfBall, 1), (L2Ball, 2)])
def test_it_comes_near_the_exact_distance_of_a_linear_model(kind, dual):
    exact = float(-score(IMAGES).min() / WEIGHTS.norm(dual))
    found, queries = search(IMAGES, ball := kind(1.3 * exact), 600)
    assert (score(found) > 0).all() and queries <= 600 * len(IMAGES)
    assert torch.equal(found, quantise(found)) and (distances(found, IMAGES, ball) <= ball.eps).all()
    assert torch.equal(search(IMAGES[2:3], ball, 600)[0], found[2:3])


def test_an_image_that_holds_stays_in_the_ball_and_costs_the_whole_budget():
    found, queries = search(IMAGES, ball := LinfBall(2 / 255), 70)
    assert queries == 70 * len(IMAGES) and (distances(found, IMAGES, ball) <= ball.eps).all()
