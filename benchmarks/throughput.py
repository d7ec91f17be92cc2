"""Warm speed beside the faster peer, on the same model, images and steps."""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from diffusers import AutoencoderKL

import lit_adv
from benchmarks import plain
from benchmarks.rivals import Attack, Shipped, plural, singular
from lit_adv.models.autoencoder import DEFAULT_VAE
from lit_adv.models.loading import load_classifier
from lit_adv.models.preprocessing import sides

RESNET, INCEPTION, VIT = "resnet50.a1_in1k", "inception_v3.tv_in1k", "hf:google/vit-base-patch16-224"
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
#: Makes an attack of so many steps.
Maker = Callable[[int], Attack]
#: A name, the batch size, the steps, our attack and its rivals.
Row = tuple[str, int, int, Maker, list[Maker]]


def ours(name: str, model: lit_adv.Classifier, **settings: Any) -> Maker:
    return lambda steps: getattr(lit_adv, name)(model, steps=steps, **settings)


def gradient_rows(model: lit_adv.Classifier, shipped: Shipped) -> Iterator[Row]:
    diverse: dict[str, Any] = {"resize_rate": 0.9, "diversity_prob": 0.5, "decay": 1.0}
    for name, peer, settings in (("MIFGSM", "MIFGSM", {}), ("DIMIFGSM", "DIFGSM", diverse)):
        for batch, steps in ((2, 10), (32, 3)):
            rivals: list[Maker] = [partial(library, peer, shipped, **settings) for library in (singular, plural)]
            yield name, batch, steps, ours(name, model), rivals
    # The peer holds all 20 copies at once, which bounds its batch.
    for batch in (1, 4):
        yield "BSR", batch, 1, ours("BSR", model), [partial(singular, "BSR", shipped)]


def paper_rows(model: lit_adv.Classifier, shipped: Shipped) -> Iterator[Row]:
    trap = partial(plain.trap, shipped, shipped.network.get_submodule("layer3"), baseline_steps=1)
    yield "TRAP", 8, 300, ours("TRAP", model, baseline_steps=1), [lambda steps: partial(trap, steps=steps)]
    latent = lit_adv.LatentMagic(model)

    def our_latent(steps: int) -> Attack:
        latent.steps = steps
        return latent

    loop = partial(plain.latent_magic, shipped, AutoencoderKL.from_pretrained(DEFAULT_VAE).to(DEVICE))
    yield "LatentMagic", 1, 30, our_latent, [lambda steps: partial(loop, steps=steps)]


def fp32_rows(model: lit_adv.Classifier, shipped: Shipped) -> Iterator[Row]:
    layer = {"feature_layer_cfg": "network.layer2"}
    pairs: list[tuple[str, int, dict[str, Any], list[tuple[Callable[..., Attack], str, dict[str, Any]]]]] = [
        ("PGD", 3, {}, [(singular, "PGD", {}), (plural, "PGD", {})]),
        ("MIFGSM", 3, {}, [(singular, "MIFGSM", {}), (plural, "MIFGSM", {})]),
        ("NIFGSM", 3, {}, [(singular, "NIFGSM", {}), (plural, "NIFGSM", {})]),
        ("DIMIFGSM", 3, {}, [(singular, "DIFGSM", {}), (plural, "DIFGSM", {})]),
        ("TIMIFGSM", 3, {}, [(singular, "TIFGSM", {}), (plural, "TIFGSM", {"diversity_prob": 0})]),
        ("SIM", 1, {"scales": 3}, [(singular, "SINIFGSM", {"m": 3}), (plural, "SINIFGSM", {"m": 3})]),
        ("VMIFGSM", 1, {"copies": 2}, [(singular, "VMIFGSM", {"n": 2}), (plural, "VMIFGSM", {"N": 2})]),
        ("Admix", 1, {"partners": 1}, [(singular, "Admix", {"size": 1})]),
        ("SSM", 1, {"copies": 3}, [(singular, "SSA", {"num_spectrum": 3})]),
        ("BSR", 1, {"copies": 3}, [(singular, "BSR", {"num_scale": 3})]),
        ("FIA", 1, {"copies": 3, "layer": "layer2"}, [(singular, "FIA", {"num_ens": 3} | layer)]),
        ("BFA", 1, {"copies": 2, "layer": "layer2"}, [(singular, "BFA", {"num_ens": 2} | layer)]),
        ("ILPD", 3, {"layer": "layer2"}, [(singular, "ILPD", layer)]),
    ]
    for name, steps, settings, peers in pairs:
        rivals: list[Maker] = [partial(library, peer, shipped, **options) for library, peer, options in peers]
        yield f"{name} in fp32", 8, steps, ours(name, model, precision="fp32", **settings), rivals


def seconds(make: Maker, steps: int, images: torch.Tensor, labels: torch.Tensor, warm_steps: int) -> float:
    """After a short run on the same batch, because both sides prepare their kernels for each shape."""
    make(min(steps, warm_steps))(images.clone(), labels)
    attack, started = make(steps), time.perf_counter()
    attack(images.clone(), labels).cpu()
    return time.perf_counter() - started


TABLES = {
    "gradient": (gradient_rows, [RESNET, INCEPTION, VIT]),
    "papers": (paper_rows, [RESNET]),
    "fp32": (fp32_rows, [RESNET]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a labelled ImageNet folder")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()
    print("| Model | Attack | Batch | Steps | Peer, s | Ours, s | Ratio |\n|---|---|--:|--:|--:|--:|--:|")
    for rows, names in (TABLES[table] for table in options.tables):
        for model in map(load_classifier, names):
            data = lit_adv.ImageNetSubset(options.root, limit=32, size=sides(model.size or 224)[0], batch_size=32)
            batch = next(iter(data.test_dataloader()))
            for name, count, steps, attack, rivals in rows(model, Shipped(model, DEVICE)):
                inputs = batch.images[:count].to(DEVICE), batch.labels[:count].to(DEVICE)
                own, *others = (seconds(make, steps, *inputs, 1 + (name == "TRAP")) for make in (attack, *rivals))
                times = f"{min(others):.2f} | {own:.2f} | {min(others) / own:.1f}"
                print(f"| {model.name} | {name} | {count} | {steps} | {times} |", flush=True)


if __name__ == "__main__":
    main()
