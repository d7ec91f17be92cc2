"""torchattack's BSR from ResNet-50, saved for `Precomputed` to score. The network runs in our gradient format."""

import argparse
from pathlib import Path

import torch
import torchattack
from torchvision.utils import save_image

import lit_adv
from lit_adv.models.loading import load_classifier
from lit_adv.models.surrogate import Surrogate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("labels")
    parser.add_argument("out", type=Path)
    parser.add_argument("--limit", type=int)
    options = parser.parse_args()
    model = load_classifier("resnet50.a1_in1k")
    data = lit_adv.ImageNetSubset(options.root, options.labels, partial=True, limit=options.limit, batch_size=1)
    options.out.mkdir(parents=True, exist_ok=True)
    for batch in data.test_dataloader():
        network = Surrogate([model], [[]], "auto", batch.images).logits
        attack = torchattack.BSR(network, None, torch.device("cpu"), eps=16 / 255)  # type: ignore[arg-type]
        save_image(attack(batch.images, batch.labels), options.out / f"{batch.ids[0]}.png")


if __name__ == "__main__":
    main()
