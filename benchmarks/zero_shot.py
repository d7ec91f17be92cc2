"""A zero-shot model beside `transformers`' own pipeline, and the transfer to it, on the NIPS 2017 images."""

import argparse
import csv
from pathlib import Path

import torch
from PIL import Image
from timm.data import ImageNetInfo
from torch import Tensor
from torchvision.transforms.functional import to_pil_image, to_tensor
from transformers import pipeline

from lit_adv import FastTransfer, RandomNoise
from lit_adv.metrics.rates import wilson_interval
from lit_adv.models.loading import load_classifier
from lit_adv.models.loading.zero_shot import class_words

FIRST_REPORTED_ROW = 100


def pipeline_predictions(repository: str, images: Tensor, words: list[str]) -> Tensor:
    classify = pipeline("zero-shot-image-classification", repository, device="cpu")
    # It would embed the same sentences again for every image.
    embed = classify.model.text_model.forward
    kept: list[object] = []

    def embed_once(*arguments: object, **options: object) -> object:
        if not kept:
            kept.append(embed(*arguments, **options))
        return kept[0]

    classify.model.text_model.forward = embed_once
    best = [classify(to_pil_image(image), candidate_labels=words)[0]["label"] for image in images]
    return torch.tensor([words.index(each) for each in best])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="The folder with images.csv and images/.")
    parser.add_argument("--repository", default="google/siglip-base-patch16-224")
    parser.add_argument("--images", type=int, default=50)
    options = parser.parse_args()
    with (options.root / "images.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[:200]
    classes = sorted({int(row["TrueLabel"]) - 1 for row in rows})
    rows = rows[FIRST_REPORTED_ROW:][: options.images]
    files = [Image.open(options.root / "images" / f"{row['ImageId']}.png").convert("RGB") for row in rows]
    images = torch.stack([to_tensor(file.resize((224, 224), Image.Resampling.BILINEAR)) for file in files])
    labels = torch.tensor([int(row["TrueLabel"]) - 1 for row in rows])

    words = class_words([ImageNetInfo().index_to_label_name(index) for index in classes])
    theirs = pipeline_predictions(options.repository, images, words)
    model = load_classifier(f"zero-shot:{options.repository}").with_class_names(words)
    ours = model.predict(images)
    right = torch.tensor(classes)[ours] == labels
    print(f"{len(words)} classes, {len(images)} images: {int((ours == theirs).sum())} equal the pipeline's")
    print(f"{int(right.sum())} are right")

    surrogate = "resnet50.a1_in1k"
    for attack in (RandomNoise(surrogate), FastTransfer(surrogate, passes=20)):
        adversarial = attack(images[right], labels[right])
        fooled, count = int((model.predict(adversarial) != ours[right]).sum()), int(right.sum())
        low, high = wilson_interval(fooled, count) or (0, 1)
        print(f"{type(attack).__name__}: fools {fooled} of {count} [{low:.0%}, {high:.0%}]")


if __name__ == "__main__":
    main()
