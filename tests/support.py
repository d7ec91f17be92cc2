"""Small models and data that the tests share."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

from lit_adv.core.draws import Draws

REPOSITORY = Path(__file__).parent.parent
NIPS = REPOSITORY.parent / "shared" / "data" / "nips2017"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.act = nn.LeakyReLU(0.1, inplace=True)

    def forward(self, x):
        branch = self.norm(self.conv(x))
        branch += x
        return self.act(branch)


class Net(nn.Module):
    """Has what trips attacks up: BatchNorm, dropout, in-place activations and residual sums."""

    def __init__(self, seed=0, classes=10, channels=3):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self.stem = nn.Conv2d(channels, 6, 3, stride=2, padding=1)
            self.act = nn.LeakyReLU(0.1, inplace=True)
            self.early, self.late = Block(6), Block(6)
            self.drop = nn.Dropout(0.3)
            self.head = nn.Linear(6 * 9, classes)
            with torch.no_grad():
                self.head.weight *= 6
                for block in (self.early, self.late):
                    block.norm.running_mean.normal_(0, 0.1)
                    block.norm.running_var.uniform_(0.2, 0.6)
        self.eval()

    def features(self, x):
        return self.early(self.act(self.stem(2 * x - 1)))

    def classify(self, features):
        return self.head(self.drop(F.adaptive_avg_pool2d(self.late(features), 3).flatten(1)))

    def forward(self, x):
        return self.classify(self.features(x))


def tiny_vae(seed=0):
    from diffusers import AutoencoderKL

    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 2,
            up_block_types=("UpDecoderBlock2D",) * 2,
            block_out_channels=(8, 8),
            norm_num_groups=2,
        ).eval()


def pictures(count, size=24, seed=0, dtype=torch.float32):
    """Smooth, distinct 8-bit images that reach both 0 and 1."""
    coarse = torch.rand(count, 3, 4, 4, generator=torch.Generator().manual_seed(seed))
    smooth = F.interpolate(coarse, size, mode="bicubic").clamp(0, 1)
    return (smooth * 255).round().to(dtype) / 255


def view_draws(images, step, copy=0):
    """The draws that the loop gives a transform under seed 0."""
    return Draws.for_images(images, 0).at(step).of_copy(copy).at("view")


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((image * 255).round().byte().permute(1, 2, 0).numpy()).save(path)
    return path


def load(path):
    return torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1) / 255


def results(folder):
    return json.loads((folder / "results.json").read_text())


def samples(folder):
    with (folder / "samples.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def outcome(folder):
    """What two runs of one command must agree on."""
    found = results(folder)
    return (
        contents(folder / "images"),
        samples(folder),
        {k: found[k] for k in ("images", "quality", "models", "transfer")},
    )
