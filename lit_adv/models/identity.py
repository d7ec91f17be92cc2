"""What makes a model the model it is."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_adv.core.pixels import probe_images, to_levels
from lit_adv.models.classifier import Classifier
from lit_adv.models.filters import Filter
from lit_adv.models.fingerprint import Fingerprint, fingerprint, tensor_bytes
from lit_adv.models.modules import weights_of
from lit_adv.models.precision import full_precision
from lit_adv.models.traits import Offer

_PROBES, _RECORDED_CLASSES = 8, 4
# Below this a log-probability is rounding noise, or the floor of a model that gives probabilities.
_LEAST_LOG_PROBABILITY = -15.0


@dataclass(frozen=True)
class Identity:
    #: Of the weights and the preprocessing.
    digest: str
    #: Of those, the structure, the code and the defences.
    fingerprint: str
    own_code: bool
    #: Whether its answers may come from something that the fingerprint does not cover, such as a server.
    opaque: bool
    #: Some scores on fixed images, which show a change in whatever the user's code reads as it runs.
    response: list[float]


def identify(model: Classifier, probe: Tensor) -> Identity:
    """`probe` is an image of the shape that the model will get."""
    # A first pass makes whatever the model builds lazily.
    model.traits(probe)
    found = model_fingerprint(model)
    opaque = found.unreadable or (found.own_code and model.offer(probe) < Offer.GRADIENTS)
    scores = probe_scores(model, probe) if opaque or found.own_code else None
    kept = torch.empty(0) if scores is None else torch.cat([scores[:, :_RECORDED_CLASSES], scores.amax(1, True)], 1)
    response = [round(score, 4) for score in kept.flatten().tolist()]
    return Identity(digest(model), found.digest, found.own_code, opaque, response)


def model_fingerprint(model: Classifier) -> Fingerprint:
    def find() -> Fingerprint:
        return fingerprint(model)

    # Code can change under a Python object with no sign in its weights.
    fixed = model.source and all(defence.network is None for defence in model.defences)
    return model.remember("fingerprint", find) if fixed else find()


def filter_fingerprint(each: Filter, probe: Tensor) -> str:
    """With what it makes of a fixed image, for a filter that asks a server."""
    with full_precision(probe.device):
        return fingerprint((to_levels(each(probe, Filter.draws_for(probe))), each)).digest


def probe_scores(model: Classifier, probe: Tensor) -> Tensor | None:
    """Log-probabilities on fixed images, unless the model gives only classes or is random."""
    if model.count_classes(probe) is None or model.is_random(probe):
        return None
    images = probe_images(probe.shape[1:], probe.device, _PROBES)
    return model.logits(images).log_softmax(1).clamp(min=_LEAST_LOG_PROBABILITY).cpu()


def digest(model: Classifier) -> str:
    """Changes with the weights, their order, or the preprocessing. Release 0.1 gave a module the same digest."""
    each = model.preprocessing
    settings = (each.size, each.mean, each.std, model.offset or 0, *["bgr"] * each.bgr)
    return model.remember("digest", lambda: weights_digest(model.network, settings))


def weights_digest(network: object, settings: object) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for weight in stored_weights(network):
        digest.update(tensor_bytes(weight))
    return digest.hexdigest()[:16]


def stored_weights(network: object) -> Iterator[Tensor]:
    """A module's state, which for a quantised layer comes in tuples; or the weights that a function reaches."""
    for value in network.state_dict().values() if isinstance(network, nn.Module) else weights_of(network):
        yield from (each for each in (value if isinstance(value, tuple) else [value]) if isinstance(each, Tensor))
