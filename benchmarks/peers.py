"""Transfer success of the random attacks beside their peers', on real weights and the same images."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import lit_adv
from benchmarks import rivals
from benchmarks.rivals import Attack
from lit_adv.core.pixels import quantise
from lit_adv.core.statistics import mean_of_ratios
from lit_adv.models.loading import load_classifier
from lit_adv.reporting.significance import paired

STEPS = 5


def pairs(model: lit_adv.Classifier, pool: str) -> Iterator[tuple[str, Attack, Attack]]:
    """Fewer steps and copies than the defaults on both sides, to keep the peers' time in bounds."""
    shipped, layer = rivals.Shipped(model, torch.device("cpu")), "layer2"
    singular, plural = (partial(peer, model=shipped, steps=STEPS) for peer in (rivals.singular, rivals.plural))

    def ours(name: str, **settings: Any) -> Attack:
        return getattr(lit_adv, name)(model, steps=STEPS, **settings)

    yield "PGD / torchattacks", ours("PGD", step_size=rivals.EPS / STEPS), plural("PGD")
    yield "DIM / torchattacks", ours("DIMIFGSM"), plural("DIFGSM", decay=1.0, resize_rate=1.1)
    yield "VMI / torchattack", ours("VMIFGSM", copies=2), singular("VMIFGSM", n=2)
    yield "Admix / torchattack", ours("Admix", partners=1, pool=pool), singular("Admix", size=1)
    yield "BSR / torchattack", ours("BSR", copies=3), singular("BSR", num_scale=3)
    # Its SSA keeps no momentum.
    yield "SSM / torchattack", ours("SSM", copies=3, momentum=0), singular("SSA", num_spectrum=3)
    yield (
        "FIA / torchattack",
        ours("FIA", copies=10, layer=layer),
        singular("FIA", num_ens=10, feature_layer_cfg=f"network.{layer}"),
    )
    yield "ILPD / torchattack", ours("ILPD", layer=layer), singular("ILPD", feature_layer_cfg=f"network.{layer}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a labelled ImageNet folder")
    parser.add_argument("--limit", type=int, default=40)
    options = parser.parse_args()
    torch.manual_seed(0)
    batches = list(lit_adv.ImageNetSubset(options.root, limit=options.limit, size=224, batch_size=8).test_dataloader())
    targets = [load_classifier(name) for name in ("resnet50.a1_in1k", "inception_v3.tv_in1k")]

    def right(attack: Attack) -> Tensor:
        made = [(quantise(attack(batch.images.clone(), batch.labels).detach()), batch.labels) for batch in batches]
        return torch.stack(
            [torch.cat([target.predict(images) == labels for images, labels in made]) for target in targets]
        )

    clean = right(lambda images, _: images)
    for name, *attacks in pairs(load_classifier("resnet18.a1_in1k"), options.root):
        ours, theirs = (mean_of_ratios(clean & ~right(attack), clean) for attack in attacks)
        gap = paired(ours, theirs)
        reach = gap.interval[1] - gap.value if gap.interval else 0
        rates = f"{100 * ours.value:.1f} against {100 * theirs.value:.1f}"
        print(f"{name}: {rates}: {100 * gap.value:+.1f} ± {100 * reach:.1f}", flush=True)


if __name__ == "__main__":
    main()
