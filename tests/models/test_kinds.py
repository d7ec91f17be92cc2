"""What a model returns, what it offers, and whether it is random."""

import random
from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn

from lit_adv import FGSM, ILA, MIFGSM, PGD, Classifier, InputError, RandomNoise
from lit_adv.core.batch import Batch
from lit_adv.models.filters import load_filter
from lit_adv.models.traits import Offer
from tests.support import Net, pictures

X = pictures(16)
NET = Net().requires_grad_(False)
Y = NET(X).argmax(1)


class Around(nn.Module):
    def __init__(self, function, net=NET):
        super().__init__()
        self.net, self.function = net, function

    def forward(self, x):
        return self.function(self.net, x)


def attacked(model, **settings):
    return MIFGSM(model, precision="fp32", **settings)(X, Y)


def features_and_logits(net, x):
    hidden = nn.functional.adaptive_avg_pool2d(net.late(net.features(x)), 3).flatten(1)
    return hidden, net.head(hidden)


SAME = {
    "features first": features_and_logits,
    "features last": lambda net, x: features_and_logits(net, x)[::-1],
    "a map first": lambda net, x: (net.features(x), net(x)),
    "a dict": lambda net, x: {"embedding": net.features(x).flatten(1), "logits": net(x)},
    "a named tuple": lambda net, x: namedtuple("Output", "aux logits")(-net(x), net(x)),
    "pooled maps": lambda net, x: net(x)[..., None, None],
    "squeezed": lambda net, x: net(x).squeeze(),
    "softmax": lambda net, x: net(x).softmax(1),
    "softmax by hand": lambda net, x: net(x).exp() / net(x).exp().sum(1, keepdim=True),
    "log-softmax": lambda net, x: net(x).log_softmax(1),
    "sigmoids": lambda net, x: net(x).sigmoid(),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_of_the_same_scores_gets_the_same_attack(form):
    assert (attacked(Around(SAME[form])) != attacked(NET)).float().mean() < 0.002
    assert torch.equal(Classifier(Around(SAME[form])).predict(X[:1]), Y[:1])


@pytest.mark.parametrize("squash", [lambda z: z, lambda z: z.softmax(1)], ids=["logits", "softmax"])
@pytest.mark.parametrize("scale", [100, 1e5])
def test_the_scale_of_the_logits_does_not_protect(scale, squash):
    def fooled(model):
        return int((NET(attacked(model)).argmax(1) != Y).sum())

    assert fooled(Around(lambda net, x: squash(scale * net(x)))) >= fooled(NET) - 1 >= 12


def test_probabilities_that_change_after_their_softmax_are_read_as_they_are_returned():
    prior = torch.linspace(0.01, 1, 10).square()

    def reweighted(net, x):
        probabilities = net(x).softmax(1)
        return probabilities.mul_(prior).div_(probabilities.sum(1, keepdim=True))

    def overruled(net, x):
        probabilities = net(x).softmax(1)
        return torch.where(near(x, X)[:, :, 0, 0], probabilities.roll(1, 1), probabilities)

    for function in (reweighted, overruled):
        expected = function(NET, X).argmax(1)
        assert torch.equal(Classifier(Around(function)).predict(X), expected) and not torch.equal(expected, Y)


def test_two_unrelated_outputs_are_refused():
    with pytest.raises(InputError, match=r"2 things that could be its logits \(N×10, N×10\)"):
        attacked(Around(lambda net, x: (net(x), net(x.flip(3)))))


def test_a_segmentation_is_no_classifier():
    with pytest.raises(InputError, match="not a classifier"):
        attacked(Around(Net.features))


@pytest.mark.parametrize(
    "form", [lambda z: z, lambda z: z[:, 0], lambda z: z.sigmoid(), lambda z: 1 / (1 + (-z).exp())], ids=range(4)
)
@pytest.mark.parametrize("middle", [0, 0.5])
def test_one_output_is_two_classes(form, middle):
    net = Net(classes=1).requires_grad_(False)
    net.head.weight *= 0.3
    net.head.bias += middle - net(X).mean()
    labels, model = (net(X)[:, 0] > 0).long(), Around(lambda net, x: form(net(x)), net)
    assert torch.equal(Classifier(model).predict(X), labels)
    moved = net(FGSM(model)(X, labels))[:, 0] - net(X)[:, 0]
    assert torch.equal(moved > 0, labels == 0)


def without_grad(net, x):
    with torch.no_grad():
        return net(x)


OFFERS = {
    "a module": (NET, Offer.FEATURES),
    "a function": (lambda x: NET(x), Offer.GRADIENTS),
    "a script": (torch.jit.trace(NET, X), Offer.GRADIENTS),
    "a frozen script": (torch.jit.freeze(torch.jit.trace(NET, X)), Offer.GRADIENTS),
    "rounding": (Around(lambda net, x: net((x * 255).round() / 255)), Offer.SCORES),
    "detach": (Around(lambda net, x: net(x.detach())), Offer.SCORES),
    "no_grad": (Around(without_grad), Offer.SCORES),
    "NumPy": (lambda x: NET(torch.from_numpy(x.numpy())).softmax(1).numpy(), Offer.SCORES),
    "classes": (Around(lambda net, x: net(x).argmax(1)), Offer.PREDICTIONS),
    "a list of classes": (lambda x: NET(x).argmax(1).tolist(), Offer.PREDICTIONS),
}


@pytest.mark.parametrize("kind", OFFERS)
def test_a_model_says_what_it_offers_and_an_attack_asks_for_no_more(kind):
    network, offer = OFFERS[kind]
    model = Classifier(network)
    assert model.offer(X) == offer and not model.is_random(X)
    assert torch.equal(model.predict(X), Y)
    assert not torch.equal(RandomNoise(model)(X), X)
    for attack, needs in ((MIFGSM, Offer.GRADIENTS), (ILA, Offer.FEATURES)):
        if offer >= needs:
            assert (NET(attack(model)(X, Y)).argmax(1) != Y).sum() >= 8
        else:
            with pytest.raises(InputError, match="lit-adv audit" if offer < Offer.GRADIENTS else "no inner layer"):
                attack(model)(X, Y)


def flat_near(images):
    """Has a gradient everywhere but around these images."""
    return Around(lambda net, x: net(torch.where(near(x, images), x.detach(), x)))


def near(x, images):
    return ((x[:, None] - images).abs().amax((2, 3, 4)) < 0.1).any(1).view(-1, 1, 1, 1)


def test_a_model_that_is_flat_around_its_data_is_refused():
    with pytest.raises(InputError, match=r"no gradient on 16 of 16 images.*audit"):
        attacked(flat_near(X))


def test_a_single_flat_image_is_named():
    attack = MIFGSM(flat_near(X[3:4]))
    assert attack.attack(Batch.of(X, Y)).stalled.nonzero().tolist() == [[3]]
    with pytest.warns(UserWarning, match="1 of 16 images gave no gradient"):
        attack(X, Y)


OWN_GENERATOR = torch.Generator().manual_seed(0)
NOISES = {
    "torch": torch.randn_like,
    "NumPy": lambda x: torch.from_numpy(np.random.randn(*x.shape)).to(x),
    "Python": lambda x: random.gauss(0, 1),
    "its own": lambda x: torch.randn(x.shape, generator=OWN_GENERATOR),
}


@pytest.mark.parametrize("source", NOISES)
def test_a_random_models_chance_flips_are_not_the_attacks(source):
    model = Classifier(Around(lambda net, x: net(x + 0.3 * NOISES[source](x))))
    assert model.is_random(X)
    assert any(not torch.equal(model.network(X).argmax(1), Y) for _ in range(50)), "chance must flip some"
    predicted = PGD(model, eps=0).attack(Batch.of(X, Y)).predict(model)
    assert torch.equal(predicted["adversarial"], predicted["clean"])
    if source != "its own":
        assert torch.equal(PGD(model)(X, Y), PGD(model)(X, Y))
        assert torch.equal(model.predict(X), torch.cat([model.predict(part) for part in X.split(5)]))


@pytest.mark.parametrize("defence", ["jpeg:50", "bits:3", "blur:1", "noise:0.05", lambda x: x.round(decimals=1)])
def test_an_attack_goes_through_a_defence(defence):
    defended = Classifier(NET).behind(load_filter(defence))
    assert defended.is_random(X) == (defence == "noise:0.05")
    labels = defended.predict(X)
    attack = PGD(NET, defence=defence)
    assert attack.members[0].name == defended.name
    assert (defended.predict(attack(X, labels)) != labels).sum() > 8


def test_knowing_the_defence_matters():
    def mirror(images):
        return images.flip(3)

    def fooled(**settings):
        return (NET(mirror(PGD(NET, **settings)(X, labels))).argmax(1) != labels).sum()

    labels = NET(mirror(X)).argmax(1)
    assert fooled(defence=mirror) > fooled() + 5


def test_an_empty_batch_gets_no_predictions():
    model, nothing = Classifier(Net()), pictures(1)[:0]
    assert (model.logits(nothing).shape, model.predict(nothing).shape) == ((0, 10), (0,))
