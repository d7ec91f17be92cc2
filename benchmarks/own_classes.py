"""Transfer from public surrogates to private models that have classes of their own.

The task merges ImageNet's classes into six groups (model-labelled). Each target is a public backbone with a linear
head that is trained on rows 1-100 of the NIPS 2017 images. The attack gets only the images of the other rows.
"""

import argparse
import csv
import shutil
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoImageProcessor, AutoModelForImageClassification

from lit_adv import ImageNetSubset
from lit_adv.cli.main import main as lit_adv
from lit_adv.models.loading import load_classifier

GROUPS = {
    "bird": [*range(7, 25), *range(80, 101), *range(127, 147)],
    "building": [437, 442, 498, 525, 663, 839, 853, 858, 873, 888, 900, 915],
    "food_or_plant": [*range(923, 970), *range(984, 999)],
    "insect": [*range(300, 327)],
    "mammal": [*range(101, 107), *range(147, 300), *range(330, 389)],
    "vehicle": [472, 510, 537, 555, 595, 603, 609, 705, 734, 780, 814, 829],
}
TIMM_TARGETS = {"ConvNeXt-T": "convnext_tiny.fb_in1k", "ResNet-50": "resnet50.a1_in1k"}
DINO = "facebook/dinov2-small"


def write_task(nips: Path, out: Path) -> None:
    with (nips / "images.csv").open(encoding="utf-8") as file:
        for number, row in enumerate(csv.DictReader(file)):
            for group in (name for name, classes in GROUPS.items() if int(row["TrueLabel"]) - 1 in classes):
                (folder := out / ("train" if number < 100 else "test") / group).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(nips / "images" / f"{row['ImageId']}.png", folder / f"{row['ImageId']}.png")


def train_head(classify: Callable[[Tensor], Tensor], head: nn.Linear, root: Path) -> None:
    """Logistic regression on what goes into the head."""
    inputs: list[Tensor] = []
    batches = list(ImageNetSubset(root).test_dataloader())
    classify(batches[0].images[:1])  # the first call also probes the model
    with head.register_forward_pre_hook(lambda _, given: inputs.append(given[0].detach().clone())):
        for batch in batches:
            classify(batch.images)
    labels = torch.cat([batch.labels for batch in batches])
    features = torch.cat(inputs)[-len(labels) :]
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=500, line_search_fn="strong_wolfe")
    decay = 1e-3 * features.var(0).sum()

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = F.cross_entropy(head(features), labels) + decay * head.weight.square().sum() / 2
        value.backward()
        return value

    optimiser.step(loss)


def write_targets(out: Path) -> list[str]:
    torch.manual_seed(0)
    names = []
    for title, name in TIMM_TARGETS.items():
        if not (path := out / f"{title}.pt").exists():
            network = timm.create_model(name, pretrained=True, num_classes=len(GROUPS))
            head = network.get_classifier()  # type: ignore[operator]
            train_head(load_classifier(network).logits, head, out / "task" / "train")
            torch.save(network.state_dict(), path)
        names.append(f"{name}@{path}:name={title}")
    if not (folder := out / "dino").exists():
        dino = AutoModelForImageClassification.from_pretrained(DINO, num_labels=len(GROUPS))
        train_head(load_classifier(dino).logits, dino.classifier, out / "task" / "train")
        dino.save_pretrained(folder)
        AutoImageProcessor.from_pretrained(DINO).save_pretrained(folder)
    return [*names, f"hf:{folder}:name=DINOv2-S"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nips", type=Path, help="The folder of images.csv.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--surrogate", default="swin_tiny_patch4_window7_224.ms_in1k")
    parser.add_argument("--split", default="test", choices=["train", "test"], help="Choose settings on train.")
    options, more = parser.parse_known_args()
    write_task(options.nips, options.out / "task")
    targets = ", ".join(f'"{name}"' for name in write_targets(options.out))
    run = options.out / f"{options.split}-{options.surrogate.replace('/', '-').replace(':', '-')}"
    attack = ["--model", "FastTransfer", "--model.surrogate", options.surrogate, "--model.passes", "20"]
    data = ["--data.root", str(options.out / "task"), "--data.split", options.split]
    lit_adv(
        ["test", *attack, "--model.eps", "8/255", *data, "--eval.targets", f"[{targets}]", "--out", str(run), *more]
    )


if __name__ == "__main__":
    main()
