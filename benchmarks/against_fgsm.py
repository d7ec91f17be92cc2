"""FastTransfer's white-box accuracy beside FGSM's on four small models: python -m benchmarks.against_fgsm FOLDER."""

from pathlib import Path

from jsonargparse import auto_cli

from benchmarks.robust_models import MODELS, load
from lit_adv import FGSM, FastTransfer


def main(folder: Path, images: int = 200, passes: int = 20) -> None:
    """Print the accuracy (%) that each attack leaves, and how many images only FGSM breaks.

    Args:
        folder: Holds the state dicts and the test images.
        images: How many of the first test images are attacked.
        passes: FastTransfer's work per image.
    """
    print("| Model | eps | Clean | `FGSM` | `FastTransfer` | Broken by `FGSM` alone |\n|---|--:|--:|--:|--:|--:|")
    for name, model in MODELS.items():
        network, (clean, labels) = load(name, folder), (each[:images] for each in model.images(folder))
        attacks = FGSM(network, eps=model.eps), FastTransfer(network, eps=model.eps, passes=passes)
        right = [network(shown).argmax(1) == labels for shown in (clean, *(each(clean, labels) for each in attacks))]
        accuracies = " | ".join(f"{100 * each.float().mean():.1f}" for each in right)
        print(f"| `{name}` | {model.eps:.3g} | {accuracies} | {int((right[2] & ~right[1]).sum())} |")


if __name__ == "__main__":
    auto_cli(main)
