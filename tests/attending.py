"""Lets the attacks that need a transformer take the tests that are written for any network."""

import torch
from timm.models.vision_transformer import Block
from torch import nn
from torch.nn import functional as F

from lit_adv import Classifier
from lit_adv.attacks.transfer.tokens import TokenAttack
from lit_adv.core.pixels import straight_through
from tests.support import Net


class Attending(nn.Module):
    """Gives the network's own logits, but a part of its gradient passes through two transformer blocks."""

    def __init__(self, network=None):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.blocks = nn.Sequential(Block(9, 1), Block(9, 1)).eval()
        self.network = network or Net()

    def forward(self, x):
        tokens = F.unfold(F.interpolate(x.mean(1, keepdim=True), 12), 3, stride=3).mT
        detour = F.interpolate(F.fold((self.blocks(tokens) - tokens).mT, 12, 3, stride=3), x.shape[2:])
        return self.network(straight_through(x, x + 0.05 * detour))


def suited(kind, surrogate):
    """The surrogate, behind transformer blocks if this kind of attack needs them."""
    if not issubclass(kind, TokenAttack):
        return surrogate
    if isinstance(surrogate, list):
        return [suited(kind, each) for each in surrogate]
    if isinstance(surrogate, Classifier):
        return Classifier(Attending(surrogate.network), size=surrogate.size)
    return "tests.attending:Attending" if isinstance(surrogate, str) else Attending(surrogate)
