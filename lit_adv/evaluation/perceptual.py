"""LPIPS and FID, by torchmetrics, on backbones that come from timm."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_adv.core.errors import InputError
from lit_adv.core.host import seeded
from lit_adv.models.loading.hub import load_errors
from lit_adv.models.sharing import shared

#: LPIPS was fitted on these very VGG weights. FID's are torchvision's, not those of the original TensorFlow code.
BACKBONES = {"lpips": "vgg16.tv_in1k", "fid": "inception_v3.tv_in1k"}
#: VGG halves an image four times.
_SMALLEST, _AT_ONCE = 16, 8


def _pretrained(name: str) -> nn.Module:
    with load_errors(name), seeded(0, torch.device("cpu")):
        return timm.create_model(name, pretrained=True, num_classes=0).eval().requires_grad_(False)


def _lpips_network(name: str) -> nn.Module:
    # The public class has no way to take a backbone, and would fetch torchvision's.
    from torchmetrics.functional.image.lpips import _LPIPS

    weights = _pretrained(name).state_dict()
    with seeded(0, torch.device("cpu")):
        network = _LPIPS(net="vgg", pnet_rand=True)
    network.net.load_state_dict({key: weights[f"features.{key.partition('.')[2]}"] for key in network.net.state_dict()})
    return network


@dataclass
class Perceptual:
    lpips: nn.Module
    inception: nn.Module

    @classmethod
    def load(cls, probe: Tensor) -> "Perceptual":
        if min(probe.shape[2:]) < _SMALLEST:
            raise InputError(
                f"--eval.perceptual needs images of at least {_SMALLEST} px, which LPIPS halves four times."
            )
        return cls(shared(_lpips_network, BACKBONES["lpips"]), shared(_pretrained, BACKBONES["fid"]))

    @torch.no_grad()
    def measure(self, images: Tensor, clean: Tensor) -> tuple[list[float], Tensor]:
        """Each image's LPIPS, and the features of its clean and its adversarial form, as N×2×D."""
        distances, features = [], []
        for pair in zip(*(each.float().expand(-1, 3, -1, -1).split(_AT_ONCE) for each in (clean, images)), strict=True):
            distances += self.lpips.to(images.device)(*pair, normalize=True).flatten().tolist()
            features.append(torch.stack([self._features(each) for each in pair], 1))
        return distances, torch.cat(features).cpu()

    def _features(self, images: Tensor) -> Tensor:
        config = cast(dict[str, tuple[int, ...]], self.inception.pretrained_cfg)
        mean, std = (images.new_tensor(config[key])[:, None, None] for key in ("mean", "std"))
        resized = F.interpolate(images, config["input_size"][1:], mode="bilinear", antialias=True)
        return cast(Tensor, self.inception.to(images.device)((resized - mean) / std))


def fid(features: Iterable[Tensor]) -> float | None:
    """From each image's 2×D features. One image has no covariance, and so no FID."""
    from torchmetrics.image.fid import FrechetInceptionDistance

    pairs = torch.stack(list(features))
    if len(pairs) < 2:
        return None
    if 2 * len(pairs) < pairs.shape[2]:
        # FID is the same in any orthonormal basis of the features' span, and few images span few dimensions.
        pairs = pairs.double() @ torch.linalg.qr(pairs.flatten(0, 1).double().T).Q
    given = nn.Identity()
    given.num_features = pairs.shape[2]  # type: ignore[assignment]
    metric = FrechetInceptionDistance(given, sync_on_compute=False)
    for part in pairs.split(4096):
        metric.update(part[:, 0].double(), real=True)
        metric.update(part[:, 1].double(), real=False)
    return max(0.0, float(metric.compute()))
