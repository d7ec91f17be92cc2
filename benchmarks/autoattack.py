"""WorstCase beside the real AutoAttack: the same modules and images, and passes counted by the same hook."""

import argparse
import csv
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Literal

import timm
import torch
from PIL import Image
from pyautoattack import AutoAttack
from pyautoattack.autopgd_base import APGDAttack
from pyautoattack.square import SquareAttack
from torch import Tensor, nn
from torchvision import transforms

import lit_adv
from benchmarks.robust_models import MODELS, load

#: How many of the first test images each model gets. AutoAttack takes seconds on every one that holds.
COUNTS = {"mnist_trades": 100, "mnist_certified": 200, "mnist_cnn_a": 600, "cifar_cnn_a": 200}
#: MNIST test images that a solver has broken on mnist_cnn_a at eps 0.3.
SOLVER_ONLY = [273, 1729, 2113, 2318, 2745, 2769, 3343, 3468, 4311, 4547]
SOLVER_ONLY += [4868, 7071, 7799, 8049, 8258, 8374, 8578, 8702, 9697, 9711]

Attack = Callable[[Tensor, Tensor], Tensor]


@dataclass
class Case:
    name: str
    network: nn.Module
    images: Tensor
    labels: Tensor
    eps: float
    norm: Literal["linf", "l2"] = "linf"

    def holds(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            return torch.cat([self.network(part).argmax(1) for part in images.split(100)]) == self.labels


@dataclass
class Result:
    robust: Tensor
    #: Per image, with a forward or a backward pass as half.
    work: float
    cpu_seconds: float
    wall_seconds: float

    def __str__(self) -> str:
        times = f"{self.cpu_seconds:.2f} s of CPU, {self.wall_seconds:.2f} s by the clock"
        return f"{int(self.robust.sum())} of {len(self.robust)} hold, work {self.work:.1f}, {times}"


def measure(case: Case, attack: Attack) -> Result:
    """An attack's checks of the model count too, and so do passes through its copies, which keep the hook."""
    halves: list[int] = []

    def count(_module: nn.Module, _inputs: object, logits: Tensor) -> None:
        halves.append(len(logits))
        if logits.requires_grad:
            logits.register_hook(lambda gradient: halves.append(len(gradient)))

    with case.network.register_forward_hook(count):
        cpu, wall = time.process_time(), time.perf_counter()
        images = attack(case.images.clone(), case.labels)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    distance = (images - case.images).flatten(1).norm(2 if case.norm == "l2" else torch.inf, dim=1).max()
    if distance > case.eps * (1 + 1e-4) or images.min() < 0 or images.max() > 1:
        raise RuntimeError(f"An image of {case.name} has left the budget.")
    return Result(case.holds(case.images) & case.holds(images), sum(halves) / 2 / len(images), cpu, wall)


def theirs(case: Case) -> Result:
    attack = AutoAttack(case.network, eps=case.eps, norm=case.norm.capitalize(), seed=0)
    return measure(case, lambda images, labels: attack.run_standard_evaluation(images, labels)[0])


def ours(case: Case, effort: int = 1) -> Result:
    return measure(case, lit_adv.WorstCase(case.network, eps=case.eps, norm=case.norm, effort=effort, rounding=False))


def robust_case(folder: Path, name: str, rows: slice | list[int]) -> Case:
    images, labels = MODELS[name].images(folder)
    return Case(name, load(name, folder), images[rows], labels[rows], MODELS[name].eps)


def resnet_case(folder: Path, count: int) -> Case:
    """From row 101 on of the NIPS 2017 images, whose labels count from 1."""
    with (folder / "images.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))[100 : 100 + count]
    read = transforms.Compose([Image.open, transforms.Resize(224), transforms.ToTensor()])
    images = torch.stack([read(folder / "images" / f"{row['ImageId']}.png") for row in rows])
    network = timm.create_model("resnet50.a1_in1k", pretrained=True)
    config = timm.data.resolve_model_data_config(network)
    network = nn.Sequential(transforms.Normalize(config["mean"], config["std"]), network).eval().requires_grad_(False)
    return Case("resnet50", network, images, torch.tensor([int(row["TrueLabel"]) - 1 for row in rows]), 1 / 255)


def cases(robust: Path, nips: Path | None) -> Iterator[Case]:
    yield from (robust_case(robust, name, slice(count)) for name, count in COUNTS.items())
    cifar = robust_case(robust, "cifar_cnn_a", slice(None))
    yield Case("cifar_cnn_a in L2", cifar.network, cifar.images, cifar.labels, 0.25, "l2")
    if nips:
        yield resnet_case(nips, 16)


def compare(robust: Path, nips: Path | None) -> None:
    # What a process pays only once belongs to no model.
    warm_up, ratios = robust_case(robust, "mnist_cnn_a", slice(2)), []
    for attack in (theirs, ours):
        attack(replace(warm_up, eps=0.6))
    for case in cases(robust, nips):
        peer, own = theirs(case), ours(case)
        print(f"{case.name}, {int(case.holds(case.images).sum())} clean. AutoAttack: {peer}")
        ratios.append((peer.work / own.work, peer.cpu_seconds / own.cpu_seconds, peer.wall_seconds / own.wall_seconds))
        missed = int((own.robust & ~peer.robust).sum())
        print(f"{case.name}. WorstCase: {own}. Broken only by AutoAttack: {missed}. {_times(*ratios[-1])}", flush=True)
    print(f"Geometric mean of the robust four. {_times(*map(geometric_mean, zip(*ratios[:4], strict=True)))}")


def baselines(case: Case) -> None:
    """Our APGD and Square beside the authors'."""
    network, eps, norm = case.network, case.eps, case.norm
    shared = {"eps": eps, "norm": norm.capitalize(), "seed": 0, "device": "cpu"}
    attacks: dict[str, Attack] = {
        "our APGD": lit_adv.APGD(network, eps=eps, norm=norm, rounding=False),
        "their APGD": APGDAttack(network, n_iter=100, **shared).perturb,
        "our Square": lit_adv.Square(network, eps=eps, norm=norm, rounding=False, queries=1000),
        "their Square": SquareAttack(network, n_queries=1000, resc_schedule=False, **shared).perturb,
    }
    for name, attack in attacks.items():
        print(f"{norm}, {name}: {measure(case, attack)}", flush=True)


def _times(work: float, cpu: float, wall: float) -> str:
    return f"Times less: work {work:.0f}, CPU {cpu:.0f}, clock {wall:.0f}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["compare", "trades", "solver", "baselines"])
    parser.add_argument("robust", type=Path, help="the folder of state dicts and test images")
    parser.add_argument("--nips", type=Path, help="the NIPS 2017 images, for ResNet-50")
    options = parser.parse_args()
    case = partial(robust_case, options.robust)
    if options.part == "compare":
        compare(options.robust, options.nips)
    elif options.part == "trades":
        result = ours(case("mnist_trades", slice(None)))
        print(f"WorstCase: {result}. By halves: {[int(half.sum()) for half in result.robust.chunk(2)]}")
    elif options.part == "baselines":
        baselines(mnist := case("mnist_cnn_a", slice(200)))
        baselines(replace(mnist, eps=2.0, norm="l2"))
    else:
        for effort in (1, 2, 3):
            print(f"WorstCase at effort {effort}: {ours(case('mnist_cnn_a', SOLVER_ONLY), effort)}", flush=True)


if __name__ == "__main__":
    main()
