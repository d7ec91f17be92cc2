"""A linear head that gives a frozen surrogate the data's classes."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeGuard, cast

import torch
from torch import Tensor, nn

from lit_adv.core.errors import InputError
from lit_adv.core.host import seeded
from lit_adv.models.classifier import Classifier
from lit_adv.models.modules import Network, replica
from lit_adv.models.outputs import Output, Reading
from lit_adv.models.precision import full_precision

#: The ridge penalty, in units of a feature vector's mean squared distance from the centre.
PENALTY = 1.0
#: The mean lead of the right class on the fitted images, which is about that of a trained classifier.
MARGIN = 6.0
#: How closely a class's lead follows its nearest rival alone.
SHARPNESS = 4.0
# Low enough that a class without images is never predicted, and never worth aiming at.
_ABSENT = -100.0
# A constant this large in the kernel is an intercept that the penalty does not reach.
_INTERCEPT = 1e6


@dataclass
class Head:
    """A forward hook, so that the network keeps its class and its layers keep their names."""

    reading: Reading
    weight: Tensor
    bias: Tensor
    #: A digest of the images and labels, which unlike the weights is the same on every machine.
    fitted_on: str
    #: How often it is right on an image that it was fitted without.
    held_out_accuracy: float
    _placed: dict[tuple[torch.device, torch.dtype], tuple[Tensor, Tensor]] = field(default_factory=dict)

    def identified_by(self) -> object:
        return self.fitted_on, PENALTY, MARGIN, SHARPNESS

    def __call__(self, _network: nn.Module, arguments: tuple[Tensor, ...], output: object) -> Tensor:
        features = self.reading(lambda _: output, arguments[0])
        if (place := (features.device, features.dtype)) not in self._placed:
            with torch.inference_mode(False):
                self._placed[place] = self.weight.to(*place, copy=True), self.bias.to(*place, copy=True)
        weight, bias = self._placed[place]
        return leads(features @ weight + bias)


def leads(scores: Tensor) -> Tensor:
    """Half of each class's lead over a soft maximum of the others, which keeps their order.

    Lowering a lead moves an image towards one rival class. Lowering a score would only move it out of its own.
    """
    sharp = SHARPNESS * scores
    is_best = torch.arange(scores.shape[1], device=scores.device) == scores.argmax(1, keepdim=True)
    total, others = sharp.logsumexp(1, keepdim=True), sharp.masked_fill(is_best, -torch.inf)
    rivals = torch.where(is_best, others.logsumexp(1, keepdim=True), total + (-(others - total).exp()).log1p())
    return (sharp - rivals) / (2 * SHARPNESS)


class _Called(nn.Module):
    """Takes a hook for a network that cannot."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> object:
        return self.network(inputs)


def as_backbone(model: Classifier, probe: Tensor) -> Classifier:
    """The model without its last linear layer, if that is what gives its logits. Otherwise they serve as features."""
    plain = model.traits(probe).plain
    layers = dict(model.network.named_modules()) if _takes_hooks(model.network) else {}
    last = [
        name for name, each in layers.items() if type(each) is nn.Linear and each.out_features == plain.reading.width
    ]
    if plain.reading.kind != "logits" or not last or not last[-1]:
        return model
    network = replica(cast(nn.Module, model.network))
    network.set_submodule(last[-1], nn.Identity())
    backbone, linear = _around(network, model, "features", model.weights), layers[last[-1]]
    with suppress(InputError, RuntimeError):  # the layer is not the last step
        again = linear(frozen_features(backbone, probe).to(linear.weight))[:, plain.reading.offset :]
        if torch.allclose(again.float().cpu(), frozen_features(model, probe), rtol=0.02, atol=0.02):
            return backbone
    return model


def _takes_hooks(network: Network) -> TypeGuard[nn.Module]:
    return isinstance(network, nn.Module) and not isinstance(network, torch.jit.ScriptModule)


def _around(network: nn.Module, model: Classifier, output: Output, weights: str) -> Classifier:
    """Another network, in all else like the model."""
    private, architecture = model._loan.private, model.architecture
    twin = Classifier(
        network, model.name, offset=0, weights=weights, architecture=architecture, output=output, private=private
    )
    twin.preprocessing, twin.defences, twin.source = model.preprocessing, model.defences, model.source
    return twin


def frozen_features(model: Classifier, images: Tensor) -> Tensor:
    """What a head gets: the network's output on the images themselves, past any defence."""
    with model.in_use(), full_precision(images.device), seeded(0, images.device):
        scoring = model.traits(images).scoring
        return replace(scoring, reading=_reading(model, images)).run(model.preprocessing(images))[0].cpu()


def _reading(model: Classifier, images: Tensor) -> Reading:
    # A hook sees only the output, and not what went into a softmax.
    return replace(model.traits(images).plain.reading, unsquash=False)


def fit_head(model: Classifier, probe: Tensor, features: Tensor, labels: Tensor, classes: int, fitted_on: str) -> Head:
    """Ridge regression on one-hot labels, in which every class that has images weighs the same."""
    present, rows, counts = labels.unique(return_inverse=True, return_counts=True)
    wanted = torch.eye(len(present), dtype=torch.float64)[rows]
    centre = features.double().mean(0)
    radius = (features - centre).square().sum(1).mean().sqrt().clamp(min=1e-12)
    scaled = (features - centre) / radius
    penalties = PENALTY * counts[rows] / counts.double().mean()
    inverse = torch.linalg.inv(scaled @ scaled.T + _INTERCEPT + penalties.diag())
    dual = inverse @ wanted
    held_out = wanted - dual / inverse.diag()[:, None]
    fitted = wanted - penalties[:, None] * dual

    lead = (fitted * wanted).sum(1) - (fitted * (1 - wanted)).sum(1) / (len(present) - 1)
    gain = MARGIN / lead.mean().clamp(min=1e-3)
    weight = features.new_zeros(features.shape[1], classes, dtype=torch.float64)
    weight[:, present] = gain * scaled.T @ dual / radius
    bias = weight.new_full((classes,), _ABSENT)
    bias[present] = gain * (_INTERCEPT * dual.sum(0) - 1 / len(present)) - centre @ weight[:, present]
    accuracy = float((held_out.argmax(1) == rows).double().mean())
    return Head(_reading(model, probe), weight.float(), bias.float(), fitted_on, accuracy)


def with_fitted_head(model: Classifier, head: Head) -> Classifier:
    """The model, sharing its weights, with the head's classes in place of what it gave."""
    network = replica(model.network) if _takes_hooks(model.network) else _Called(model.network)
    network.register_forward_hook(head)
    network.register_buffer("fitted_on", torch.tensor(list(head.fitted_on.encode()), dtype=torch.uint8))
    return _around(network, model, "logits", f"{model.weights} with a fitted head")
