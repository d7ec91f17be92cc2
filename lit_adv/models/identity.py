"""What makes a model the model it is."""

import hashlib

import torch
from torch import nn

from lit_adv.models.classifier import Classifier


def digest(model: Classifier) -> str:
    """Changes with the weights, their order, or the preprocessing. Run folders of format 1 hold this digest."""
    each = model.preprocessing
    return weights_digest(model.network, (each.size, each.mean, each.std, model.offset or 0))


def signature(model: Classifier) -> str:
    """Equal for the same weights under any names, order or split: a sum over their bits."""
    state = model.network.state_dict() if isinstance(model.network, nn.Module) else {}
    weights = [weight.float() for weight in state.values() if weight.is_floating_point()]
    bits = sum(int(weight.contiguous().view(torch.int32).sum()) for weight in weights)
    return f"{sum(weight.numel() for weight in weights)}:{bits}" if weights else repr(model.network)


def describe(model: Classifier) -> dict[str, object]:
    each = model.preprocessing
    preprocessing = {"size": each.size, "mean": list(each.mean), "std": list(each.std)}
    return {"weights": model.weights, "digest": digest(model), **preprocessing}


def weights_digest(network: object, settings: object) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for weight in network.state_dict().values() if isinstance(network, nn.Module) else ():
        digest.update(weight.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
