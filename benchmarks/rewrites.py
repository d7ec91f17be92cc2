"""How much slower each CPU rewrite's own case gets without it. Every timing runs in a new process.

On an AVX-512 machine, the AVX2 case limits torch, oneDNN and MKL to AVX2.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import dataclass, field

AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
VIT = "vit_base_patch16_224.augreg2_in21k_ft_in1k"
BACKENDS = "lit_adv.models.backends"


def unchanged(layer: object) -> object:
    return layer


def unfused(convolution: object) -> object:
    from torch import nn

    assert isinstance(convolution, nn.Module)
    return nn.Sequential(nn.Upsample(scale_factor=2), convolution)


@dataclass
class Case:
    #: What is replaced to take the rewrite out, and by what.
    target: str
    replacement: object
    #: 'decoder' times the VAE's decoder alone, forward and back.
    attack: str
    images: int
    settings: dict[str, object] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)


CASES = {
    "prepacking": Case(f"{BACKENDS}.cpu._PREPACKED_WEIGHTS", 2**60, "MIFGSM", 2),
    "attention": Case(f"{BACKENDS}.prepare.MatrixAttention", nullcontext, "MIFGSM", 2, {"surrogate": VIT, "steps": 3}),
    "linears": Case(f"{BACKENDS}.cpu.OneDnnLinears", nullcontext, "FGSM", 2, {"surrogate": VIT, "precision": "fp32"}),
    "winograd": Case(f"{BACKENDS}.cpu._WINOGRAD_CHANNELS", 2**60, "decoder", 1, environment=AVX2),
    "small-winograd": Case(f"{BACKENDS}.decoder._WINOGRAD_CHANNELS", 2**60, "decoder", 1),
    "group-norm": Case(f"{BACKENDS}.decoder.FrozenGroupNorm", unchanged, "decoder", 1),
    "upsampling": Case(f"{BACKENDS}.decoder.FusedUpsample", unfused, "decoder", 1),
    "heap": Case(f"{BACKENDS}.heap._glibc", lambda: None, "FastTransfer", 16, {"passes": 12}),
}


def seconds(case: Case, without: bool) -> float:
    """The best of three, after a first call."""
    from unittest.mock import patch

    import torch

    import lit_adv
    from lit_adv.models.autoencoder import DEFAULT_VAE, load_autoencoder
    from lit_adv.models.backends.heap import kept_heap

    images, times = torch.rand(case.images, 3, 224, 224), []
    decoder = load_autoencoder(DEFAULT_VAE) if case.attack == "decoder" else None
    attack = None if decoder else getattr(lit_adv, case.attack)(**case.settings)
    with patch(case.target, case.replacement) if without else nullcontext():
        for _ in range(4):
            started = time.perf_counter()
            if decoder:
                dtype = torch.float32 if case.environment else torch.bfloat16
                with kept_heap():
                    decoder.decode(
                        torch.randn(1, 4, 28, 28, requires_grad=True), images.shape[1:], dtype
                    ).sum().backward()
            elif attack:
                attack(images, torch.zeros(case.images, dtype=torch.long))
            times.append(time.perf_counter() - started)
    return min(times[1:])


def start_up(paused: bool) -> float:
    program = "import gc; gc.disable = gc.freeze = lambda: None\n" * (not paused)
    program += "import sys; sys.argv[1:] = ['sweep', '--help']\nfrom lit_adv.cli.main import main; main()"
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)} and collector; by default all")
    parser.add_argument("--once", choices=["with", "without"], help="print one timing, in this process")
    options = parser.parse_args()
    if options.once:
        print(seconds(CASES[options.cases[0]], options.once == "without"))
        return
    for name in options.cases or [*CASES, "collector"]:
        if name == "collector":
            kept, removed = start_up(paused=True), start_up(paused=False)
        else:
            command = [sys.executable, "-W", "ignore", "-m", "benchmarks.rewrites", name, "--once"]
            kept, removed = (
                float(subprocess.check_output([*command, side], env=os.environ | CASES[name].environment))
                for side in ("with", "without")
            )
        print(f"| {name} | {kept:.2f} | {removed:.2f} | {removed / kept - 1:+.0%} |", flush=True)


if __name__ == "__main__":
    main()
