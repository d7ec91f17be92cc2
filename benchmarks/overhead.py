"""How much each attack adds to the time inside its networks: called directly, in a Trainer, and from the command."""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from lightning.pytorch import Trainer
from torch import Tensor

import lit_adv
from lit_adv.attacks.module import AttackModule
from lit_adv.cli import main as cli
from lit_adv.cli.arguments import ATTACKS
from lit_adv.models.autoencoder import Autoencoder
from lit_adv.models.backends.plain import Backend
from lit_adv.models.sharing import shared_models

#: About ten passes for every attack. Fewer passes than the defaults leave less to spread the fixed costs over.
COPIED = {"steps": 2, "copies": 4}
SHORT: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("VMIFGSM", "MEF", "SSM", "SIA", "BSR"), COPIED),
    **{name: {"steps": 2} for name in ("SIM", "DEM")},
    **{name: {"steps": 10} for name in ("TRAP", "ILPD", "CFM", "S4ST")},
    **{name: {"passes": 15} for name in ("FastTransfer", "SubtleTransfer")},
    "PGN": {"steps": 1, "copies": 5},
    "Admix": {"steps": 1, "partners": 2},
    "OPS": {"steps": 1, "noises": 1, "chains": 9},
    "FIA": {"steps": 3, "copies": 9},
    "BFA": {"steps": 2, "copies": 5},
    "LatentMagic": {"steps": 2},
    "LatentTransfer": {"passes": 2},
}


class Clock:
    """Adds up the networks' forward and backward passes, and marks the end of each batch."""

    def __init__(self) -> None:
        self.spans: list[list[float]] = []
        self.marks: list[tuple[float, float]] = []

    def inside(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(owner: object, inputs: Tensor, *args: Any, **options: Any) -> Any:
            started, backward = time.perf_counter(), list[float]()
            result = function(owner, inputs, *args, **options)
            self.spans += [[started, time.perf_counter()], backward]
            ends = result if isinstance(result, list) else [result]
            for end in (inputs, *ends):
                if end is not None and end.requires_grad:
                    end.register_hook(lambda _: backward.append(time.perf_counter()))
            return result

        return timed

    def mark(self, result: Any = None) -> Any:
        self.marks.append((time.perf_counter(), sum(span[-1] - span[0] for span in self.spans if span)))
        return result

    def last_batch(self) -> tuple[float, float]:
        """Its wall time, and the part of it inside the networks."""
        (wall_before, inside_before), (wall, inside) = self.marks[-2:]
        return wall - wall_before, inside - inside_before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a labelled ImageNet folder")
    parser.add_argument("attacks", nargs="*")
    options = parser.parse_args()
    clock, test_step = Clock(), AttackModule.test_step
    print("| Attack | Direct | Trainer | CLI | Direct, ms per unit of work |\n|---|--:|--:|--:|--:|")
    with (
        shared_models(),
        patch.object(Backend, "run", clock.inside(Backend.run)),
        patch.object(Autoencoder, "encode", clock.inside(Autoencoder.encode)),
        patch.object(Autoencoder, "decode", clock.inside(Autoencoder.decode)),
        patch.object(AttackModule, "test_step", lambda *args: clock.mark(test_step(*args))),
    ):
        for name in options.attacks or sorted(ATTACKS.keys() - {"Precomputed", "RandomNoise", "Composed"}):
            print(f"| {name} | {' | '.join(measure(name, options.root, clock))} |", flush=True)


def measure(name: str, root: str, clock: Clock) -> list[str]:
    """Only the last batch counts. The command's first also draws TensorBoard's examples, so it gets three."""
    settings, size = SHORT.get(name, {}), 1 if name.startswith("Latent") else 8
    attack, data = ATTACKS[name](**settings), lit_adv.ImageNetSubset(root, limit=2 * size, batch_size=size)
    arguments = [f"--model.{key}={value}" for key, value in settings.items()]
    arguments += [f"--data.root={root}", f"--data.limit={3 * size}", f"--data.batch_size={size}"]
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        cli.main(["test", "--model", name, *arguments, "--out", out, "--trainer.enable_progress_bar=false"])
    command = clock.last_batch()
    Trainer(devices=1, logger=False, enable_progress_bar=False).test(attack, datamodule=data, verbose=False)
    trainer, batch = clock.last_batch(), next(iter(data.test_dataloader()))
    clock.mark()
    work = clock.mark(attack.attack(batch)).cost.work
    direct = clock.last_batch()
    return [f"{wall / inside - 1:.0%}" for wall, inside in (direct, trainer, command)] + [
        f"{1e3 * direct[0] / work:.0f}"
    ]


if __name__ == "__main__":
    if torch.cuda.is_available():
        raise SystemExit("These clocks do not wait for a GPU. Hide it with CUDA_VISIBLE_DEVICES=''.")
    main()
