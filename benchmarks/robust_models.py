"""Four published, adversarially trained models and their test images, from a folder of files.

Each factory takes images in [0, 1] and names its weights as the published state dict does, so it also works as a
model's name: benchmarks.robust_models:trades@FOLDER/mnist_trades.pt.
"""

import gzip
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn


def trades() -> nn.Module:
    """The MNIST network of Zhang et al. (2019)."""
    features = OrderedDict[str, nn.Module]()
    for number, (before, after) in enumerate([(1, 32), (32, 32), (32, 64), (64, 64)], 1):
        features |= {f"conv{number}": nn.Conv2d(before, after, 3), f"relu{number}": nn.ReLU()}
        if number % 2 == 0:
            features[f"pool{number}"] = nn.MaxPool2d(2)
    head = OrderedDict(
        fc1=nn.Linear(1024, 200), relu1=nn.ReLU(), fc2=nn.Linear(200, 200), relu2=nn.ReLU(), fc3=nn.Linear(200, 10)
    )
    return nn.Sequential(
        OrderedDict(feature_extractor=nn.Sequential(features), flatten=nn.Flatten(), classifier=nn.Sequential(head))
    )


def _small_layers(channels: int, side: int) -> list[nn.Module]:
    return [
        nn.Conv2d(channels, 16, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * (side // 4) ** 2, 100),
        nn.ReLU(),
        nn.Linear(100, 10),
    ]


def mnist_cnn() -> nn.Module:
    """The MNIST network of Wong and Kolter (2018), which alpha-beta-CROWN calls CNN-A."""
    return nn.Sequential(*_small_layers(1, 28))


class _Normalising(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        mean, std = (images.new_tensor([[125.3, 123.0, 113.9], [63.0, 62.1, 66.7]]) / 255).view(2, 3, 1, 1)
        return super().forward((images - mean) / std)


def cifar_cnn() -> nn.Module:
    """alpha-beta-CROWN's CNN-A for CIFAR-10, with its normalisation inside."""
    return _Normalising(*_small_layers(3, 32))


def mnist(folder: Path) -> tuple[Tensor, Tensor]:
    """MNIST's 10,000 test images and their labels."""

    def read(name: str, header: int) -> Tensor:
        return torch.frombuffer(bytearray(gzip.decompress((folder / name).read_bytes())), dtype=torch.uint8)[header:]

    return read("t10k-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255, read("t10k-labels-idx1-ubyte.gz", 8).long()


def cifar(folder: Path) -> tuple[Tensor, Tensor]:
    """alpha-beta-CROWN's 200 CIFAR-10 test images and their labels."""
    with np.load(folder / "cifar10_200.npz") as arrays:
        images, labels = torch.from_numpy(arrays["images"]), torch.from_numpy(arrays["labels"])
    return images.permute(0, 3, 1, 2).contiguous() / 255, labels


@dataclass(frozen=True)
class Robust:
    build: Callable[[], nn.Module]
    images: Callable[[Path], tuple[Tensor, Tensor]]
    #: The L∞ budget that it was trained for.
    eps: float


#: By the name of the state dict's file.
MODELS = {
    "mnist_trades": Robust(trades, mnist, 0.3),
    "mnist_certified": Robust(mnist_cnn, mnist, 0.1),
    "mnist_cnn_a": Robust(mnist_cnn, mnist, 0.3),
    "cifar_cnn_a": Robust(cifar_cnn, cifar, 2 / 255),
}


def load(name: str, folder: Path) -> nn.Module:
    network = MODELS[name].build()
    network.load_state_dict(torch.load(folder / f"{name}.pt", map_location="cpu"))
    return network.eval().requires_grad_(False)
