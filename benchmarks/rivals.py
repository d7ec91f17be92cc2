"""Each of our attacks as torchattack and torchattacks ship it, with the same amount of work."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torchattack
import torchattacks
from torch import Tensor, nn
from torchvision.transforms import Normalize

import lit_adv
from lit_adv.models.taps import first_tensor

Attack = Callable[[Tensor, Tensor], Tensor]
EPS = 16 / 255


class Shipped(nn.Module):
    """A classifier's network as its library made it, without our rewrites."""

    def __init__(self, model: lit_adv.Classifier, device: torch.device) -> None:
        super().__init__()
        self.normalise = Normalize(model.preprocessing.mean, model.preprocessing.std)
        assert isinstance(model.network, nn.Module)
        self.network = copy.deepcopy(model.network).to(device).requires_grad_()
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        logits = first_tensor(self.network(self.normalise(images)))
        assert logits is not None
        return logits


def singular(name: str, model: Shipped, steps: int, **settings: Any) -> Attack:
    """From torchattack."""
    return getattr(torchattack, name)(model, None, next(model.parameters()).device, eps=EPS, steps=steps, **settings)


def plural(name: str, model: Shipped, steps: int, **settings: Any) -> Attack:
    """From torchattacks."""
    return getattr(torchattacks, name)(model, eps=EPS, alpha=EPS / steps, steps=steps, **settings)
