"""Everything that needs a GPU, in one file: the CUDA tests, gradients against the CPU's, and speed beside the peers.

All networks have random weights, so nothing is downloaded.
"""

import argparse
import logging
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import FrameType

import timm
import torch
from diffusers import AutoencoderKL
from torch import Tensor, nn

import lit_adv
from benchmarks import plain
from benchmarks.rivals import Attack, Shipped, plural, singular
from lit_adv.core.errors import first_line
from lit_adv.core.memory import in_pieces
from lit_adv.core.pixels import probe_images, quantise
from lit_adv.models.precision import Precision, full_precision
from lit_adv.models.surrogate import Surrogate

REPOSITORY = Path(__file__).parent.parent
#: Rounding flips the ReLUs that are near zero, so even a right gradient differs by this much of its norm.
GRADIENT_BOUND = 0.03


@dataclass(frozen=True)
class Sizes:
    sides: dict[str, int]
    batches: tuple[int, ...]
    copies: int
    trap_steps: int
    vae_widths: tuple[int, ...]
    tests: tuple[str, ...]


FULL = Sizes(
    {"resnet50": 224, "inception_v3": 299, "vit_base_patch16_224": 224},
    (32, 256),
    20,
    60,
    (128, 256, 512, 512),
    ("tests/device/test_on_device.py", "tests/evaluation/test_processes.py", "-k", "on_device or 5-cuda"),
)
TINY = Sizes(
    {"test_resnet": 32},
    (2,),
    2,
    9,
    (32,),
    ("-p", "tests.simulated_device", "tests/device/test_on_device.py", "-k", "levels or pool"),
)


class OutOfTime(BaseException):
    """No `except Exception` on its way may take it for a failure to go on from."""


@cache
def classifier(name: str, side: int) -> lit_adv.Classifier:
    """Scaled so that activations keep their size through the layers, as trained ones do."""
    torch.manual_seed(0)
    network = timm.create_model(name)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        if isinstance(layer, nn.BatchNorm2d) and not layer.weight.any():
            nn.init.constant_(layer.weight, 0.2)
    return lit_adv.Classifier(network, name, side, (0.5,) * 3, (0.25,) * 3, architecture=name, private=True)


def tests(sizes: Sizes) -> Iterator[tuple[str, bool]]:
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "--disable-warnings", *sizes.tests]
    finished = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    yield f"```\n{(finished.stdout + finished.stderr).strip()}\n```", finished.returncode == 0


def gradients(sizes: Sizes, device: torch.device) -> Iterator[tuple[str, bool]]:
    def gradient(logits_of: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        with torch.enable_grad():
            logits = logits_of(images := images.clone().requires_grad_())
            return torch.autograd.grad(logits[:, 0].sum(), images)[0].cpu()

    yield "| Model | Precision | Format | Layout | Error over the norm | Equal signs |\n|---|---|---|---|--:|--:|", True
    precisions: tuple[Precision, ...] = ("fp32", "auto")
    for name, side in sizes.sides.items():
        model, images = classifier(name, side), probe_images((3, side, side), torch.device("cpu"), 3)[1:]
        expected = gradient(Shipped(model, images.device), images)
        for precision in precisions:
            with full_precision(device):
                surrogate = Surrogate([model], [[]], precision, images.to(device))
                found, backend = gradient(surrogate.logits, images.to(device)), surrogate.backends[0]
            error, signs = (found - expected).norm() / expected.norm(), (found.sign() == expected.sign()).float().mean()
            cells = f"{name} | {precision} | {backend.dtype} | {backend.layout} | {error:.4f} | {signs:.1%}"
            yield (
                f"| {cells.replace('torch.', '')} |",
                bool(error < GRADIENT_BOUND if precision == "fp32" else signs > 0.7),
            )


@dataclass
class Race:
    model: lit_adv.Classifier
    batch: int
    ours: lit_adv.Attack
    #: Each makes an attack of so many steps.
    peers: Sequence[Callable[[int], Attack]]
    peer_steps: int


def races(sizes: Sizes, device: torch.device) -> Iterator[Race]:
    """In the order of their worth, because time may run out. Those to be compiled come last."""
    models = [classifier(*each) for each in sizes.sides.items()]
    first, shipped = models[0], {model.name: Shipped(model, device) for model in models}
    blocks = len(sizes.vae_widths)
    vae = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * blocks,
        up_block_types=("UpDecoderBlock2D",) * blocks,
        block_out_channels=sizes.vae_widths,
        layers_per_block=2,
    ).eval()

    def gradient_races(model: lit_adv.Classifier, batch: int) -> Iterator[Race]:
        libraries, peer = (singular, plural), shipped[model.name]
        yield Race(model, batch, lit_adv.MIFGSM(model), [partial(each, "MIFGSM", peer) for each in libraries], 5)
        diverse = [partial(each, "DIFGSM", peer, resize_rate=0.9, diversity_prob=0.5, decay=1.0) for each in libraries]
        yield Race(model, batch, lit_adv.DIMIFGSM(model), diverse, 5)
        shuffled = partial(singular, "BSR", peer, num_scale=sizes.copies)
        yield Race(model, batch, lit_adv.BSR(model, steps=5, copies=sizes.copies), [shuffled], 1)

    def latent_race() -> Race:
        loop = partial(plain.latent_magic, shipped[first.name], vae.to(device))
        ours = lit_adv.LatentMagic(first, vae=vae, steps=10)
        return Race(first, max(sizes.batches[0] // 4, 1), ours, [lambda steps: partial(loop, steps=steps)], 10)

    for model in models:
        yield from gradient_races(model, sizes.batches[0])
    trap = partial(plain.trap, shipped[first.name], shipped[first.name].network.get_submodule("layer3"))
    ours = lit_adv.TRAP(first, steps=sizes.trap_steps, layer="layer3")
    peer = [lambda steps: partial(trap, steps=max(steps, 5), baseline_steps=4)]
    yield Race(first, sizes.batches[0], ours, peer, sizes.trap_steps)
    yield latent_race()
    for batch in sizes.batches[1:]:
        for model in models:
            yield from gradient_races(model, batch)
    for race in (next(gradient_races(first, sizes.batches[-1])), latent_race()) if device.type == "cuda" else ():
        race.ours.replays.compile_from = 0
        yield race


def seconds(attack: Attack, images: Tensor, size: int) -> tuple[float, int]:
    """The time for all images in pieces of at most `size`, and the size that fitted. The peers cannot split a batch."""

    def piece(rows: slice) -> tuple[float, int]:
        started, given = time.perf_counter(), images[rows].clone()
        attack(given, given.new_zeros(len(given), dtype=torch.long)).flatten()[0].item()
        return time.perf_counter() - started, rows.stop - rows.start

    times, sizes = zip(*in_pieces(piece, len(images), size), strict=True)
    return sum(times), min(sizes)


def speeds(sizes: Sizes, device: torch.device) -> Iterator[tuple[str, bool]]:
    yield (
        "| Model | Attack | Batch | Peer, ms a step | Ours | Ratio | Steps run as |\n|---|---|--:|--:|--:|--:|---|",
        True,
    )
    for race in races(sizes, device):
        side, title = sizes.sides[race.model.name], f"{race.model.name} | {type(race.ours).__name__} | {race.batch}"
        images = quantise(probe_images((3, side, side), device, race.batch))
        try:
            fitting = [seconds(make(1), images, race.batch)[1] for make in race.peers]
            peer = min(
                seconds(make(race.peer_steps), images, n)[0] for make, n in zip(race.peers, fitting, strict=True)
            )
            ours = [seconds(race.ours, images, race.batch)[0] for _ in range(3)][-1] / race.ours.planned_steps
        except Exception as error:  # the other rows are still worth having
            yield f"| {title} | | | | failed: {first_line(error)} |", False
            continue
        kept, peer = race.ours.replays.kept, peer / race.peer_steps
        how = "Python" if not kept else "a compiled replay" if kept[0].compiler else "a replay"
        kept.clear()
        yield f"| {title} | {1000 * peer:.1f} | {1000 * ours:.1f} | {peer / ours:.1f} | {how} |", True


def _stop(_number: int, _frame: FrameType | None) -> None:
    raise OutOfTime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--seconds", type=int, default=450, help="rows that have not run by then are left out")
    parser.add_argument("--stand-in", action="store_true", help="try the command out without a GPU, at a tiny size")
    options = parser.parse_args()
    stand_in = import_module("tests.simulated_device") if options.stand_in else None
    if not (stand_in or torch.cuda.is_available()):
        parser.error("torch finds no GPU. --stand-in tries the command out without one.")
    sizes, device = (TINY, stand_in.DEVICE) if stand_in else (FULL, torch.device("cuda", 0))
    card = "the stand-in device, whose times mean nothing" if stand_in else torch.cuda.get_device_name(device)
    logging.basicConfig()
    logging.getLogger("lit_adv").setLevel(logging.INFO)  # says why a step is not replayed
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "lightning", "torchattack", "torchattacks"))
    sections = {"Tests": tests(sizes), "Gradients": gradients(sizes, device), "Speed": speeds(sizes, device)}
    failures, started = 0, time.monotonic()
    with options.out.open("w", encoding="utf-8") as file, stand_in.simulated() if stand_in else nullcontext():

        def write(text: str) -> None:
            for each in (file, sys.stdout):
                print(text, file=each, flush=True)

        write(f"# lit_adv on {card}\n\n{libraries}. The networks have random weights.")
        signal.signal(signal.SIGALRM, _stop)
        signal.alarm(options.seconds)
        try:
            for title, lines in sections.items():
                write(f"\n## {title}\n")
                for line, passed in lines:
                    write(line if passed else f"{line}\n\n**The above failed.**\n")
                    failures += not passed
        except OutOfTime:
            write("\nTime ran out here. Raise --seconds for the rest.")
        signal.alarm(0)
        write(f"\n{failures} failures in {time.monotonic() - started:.0f} s.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
