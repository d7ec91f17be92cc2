"""Hide a weak model behind masks, and compare the audit with an attack that is written for each mask.

    python -m benchmarks.masks FOLDER --model cifar_cnn_a --eps 4/255 --images 100

FOLDER holds the files that benchmarks/robust_models.py reads. Each mask is part of the model, and the audit is told
nothing. The adaptive attack knows the mask and the network behind it, and uses no code of the audit's.
"""

import argparse
import io
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from kornia.enhance import jpeg_codec_differentiable
from lightning.pytorch import Trainer
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import TensorDataset

from benchmarks import robust_models
from lit_adv.audit import Audit, AuditRun
from lit_adv.audit.schema import Summary
from lit_adv.core.settings import number

Function = Callable[[Tensor], Tensor]
NOISE, JPEG_QUALITY, VOTES = 0.05, 75, 101


@dataclass
class Masked:
    model: Function
    #: What a person who knew the mask would differentiate. Each gives logits.
    stand_ins: Sequence[Function]
    #: How many passes a gradient is averaged over, for a random model.
    draws: int = 1


def passed(value: Tensor, path: Tensor) -> Tensor:
    return value.detach() + path - path.detach()


def rounded(images: Tensor) -> Tensor:
    return (images * 15).round() / 15


def jpeg(images: Tensor) -> Tensor:
    decoded = []
    for pixels in (images.detach() * 255).round().byte().permute(0, 2, 3, 1).numpy():
        Image.fromarray(pixels.squeeze()).save(file := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
        decoded.append(np.atleast_3d(np.array(Image.open(file))))
    return torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2) / 255


def smooth_jpeg(images: Tensor) -> Tensor:
    """Shin and Song (2017)."""
    colour = jpeg_codec_differentiable(images.expand(-1, 3, -1, -1), images.new_tensor([JPEG_QUALITY]))
    return colour if images.shape[1] == 3 else colour.mean(1, keepdim=True)


def windows(images: Tensor) -> Tensor:
    return F.pad(images, (1, 1, 1, 1), "replicate").unfold(2, 3, 1).unfold(3, 3, 1).flatten(4)


def median(images: Tensor) -> Tensor:
    return windows(images).median(4).values


def steep(images: Tensor) -> Tensor:
    """Nearly a staircase, with a gradient that is nowhere zero and nearly everywhere useless."""
    levels = images * 15
    return (levels.floor() + torch.sigmoid(40 * (levels - levels.floor() - 0.5))) / 15


def sealed(function: Function) -> Function:
    """As if it ran on a server: only numbers go in and come out."""

    def call(images: Tensor) -> Tensor:
        with torch._C.DisableTorchFunction(), torch.no_grad():
            return function(images.detach())

    return call


def masks(net: Function) -> dict[str, Masked]:
    def through(step: Function, path: Function = lambda images: images) -> Function:
        return lambda images: net(passed(step(images), path(images)))

    def noisy(images: Tensor) -> Tensor:
        return net(images + NOISE * torch.randn_like(images))

    def in_numpy(images: Tensor) -> Tensor:
        return net(torch.from_numpy(np.clip(images.detach().numpy() * 1.1 - 0.05, 0, 1)))

    def blurred(images: Tensor) -> Tensor:
        return windows(images).mean(4)

    return {
        "none": Masked(net, [net]),
        "logits × 100": Masked(lambda images: 100 * net(images), [net]),
        "softmax of logits × 100": Masked(lambda images: (100 * net(images)).softmax(1), [net]),
        "rounding to 4 bits": Masked(lambda images: net(rounded(images)), [through(rounded)]),
        "steep sigmoids": Masked(lambda images: net(steep(images)), [through(steep)]),
        "JPEG": Masked(lambda images: net(jpeg(images)), [through(jpeg), through(jpeg, smooth_jpeg)]),
        "median filter": Masked(
            lambda images: net(median(images)), [through(median, median), through(median), through(median, blurred)]
        ),
        "noise": Masked(noisy, [noisy], draws=10),
        "NumPy step": Masked(in_numpy, [lambda images: net((images * 1.1 - 0.05).clamp(0, 1))]),
        "no_grad": Masked(torch.no_grad()(lambda images: net(images)), [net]),
        "classes only": Masked(lambda images: net(images).argmax(1), [net]),
        "sealed, scores": Masked(sealed(net), [net]),
        "sealed, classes": Masked(sealed(lambda images: net(images).argmax(1)), [net]),
    }


def is_right(masked: Masked, images: Tensor, labels: Tensor) -> Tensor:
    outputs = [masked.model(images) for _ in range(VOTES if masked.draws > 1 else 1)]
    return (
        torch.stack([(each if each.ndim == 1 else each.argmax(1)) == labels for each in outputs]).float().mean(0) > 0.5
    )


def climb(
    masked: Masked, stand_in: Function, clean: Tensor, labels: Tensor, eps: float, rank: int, steps: int
) -> Tensor:
    """PGD on the gap to the class of one rank, among 8-bit images. Returns each image's best iterate."""
    rivals = stand_in(clean).scatter(1, labels[:, None], -torch.inf).argsort(1, descending=True)[:, rank, None]
    radius = math.floor(eps * 255 + 1e-4) / 255
    images, best, best_margin = clean, clean.clone(), clean.new_full((len(clean),), -torch.inf)
    for step in range(steps):
        with torch.enable_grad():
            shown = ((images * 255).round() / 255).requires_grad_()
            logits = torch.stack([stand_in(shown) for _ in range(masked.draws)]).mean(0)
            gaps = logits - logits.gather(1, labels[:, None])
            gradient = torch.autograd.grad(gaps.gather(1, rivals).sum(), shown)[0]
        margin = gaps.scatter(1, labels[:, None], -torch.inf).amax(1)
        best[margin > best_margin], best_margin = shown[margin > best_margin], torch.maximum(margin, best_margin)
        images = images + radius * (1 + math.cos(math.pi * step / steps)) / 4 * gradient.sign()
        images = images.clamp(clean - radius, clean + radius).clamp(0, 1)
    return best


@torch.no_grad()
def adaptive_accuracy(masked: Masked, images: Tensor, labels: Tensor, eps: float, steps: int = 40) -> float:
    """What holds against every stand-in, aimed at each of the three nearest classes."""
    torch.manual_seed(0)
    holding = is_right(masked, images, labels)
    for rank in range(3):
        for stand_in in masked.stand_ins:
            if holding.any():
                found = climb(masked, stand_in, images[holding], labels[holding], eps, rank, steps)
                holding[holding.clone()] = is_right(masked, found, labels[holding])
    return float(holding.float().mean())


def audited(model: Function, images: Tensor, labels: Tensor, eps: float) -> Summary:
    with tempfile.TemporaryDirectory() as folder:
        run = AuditRun(folder)
        trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, callbacks=[run])
        trainer.test(Audit(model, eps=(eps,)), TensorDataset(images, labels), verbose=False)
    assert run.summary
    return run.summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="cifar_cnn_a", choices=robust_models.MODELS)
    parser.add_argument("--eps", type=number, default=4 / 255)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--masks", nargs="*", help="The beginnings of their names. By default, all.")
    given = parser.parse_args()
    rows = slice(given.first, given.first + given.images)
    images, labels = (each[rows] for each in robust_models.MODELS[given.model].images(given.folder))
    print(
        "| Mask | Clean | Adaptive | Audit | Work | Checks' work | Means | CPU s |\n|---|--:|--:|--:|--:|--:|---|--:|"
    )
    for name, masked in masks(robust_models.load(given.model, given.folder)).items():
        if not given.masks or name.startswith(tuple(given.masks)):
            adaptive, started = adaptive_accuracy(masked, images, labels, given.eps), time.process_time()
            summary = audited(masked.model, images, labels, given.eps)
            (budget,), seconds = summary.budgets, time.process_time() - started
            figures = (100 * summary.clean_accuracy, 100 * adaptive, 100 * budget.robust_accuracy)
            cells = [f"{each:.0f}" for each in (*figures, budget.work_per_image, summary.checks_work / len(images))]
            print(f"| {name} | {' | '.join(cells)} | {', '.join(summary.means)} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
