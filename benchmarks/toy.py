"""A job so small that everything but the model dominates it."""

from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image


def write_toy_job(folder: Path, images: int) -> list[str]:
    """Write noise images of 32 px and an untrained model, and return the options that select them."""
    generator = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    for number in range(images):
        Image.fromarray(generator.integers(0, 256, (32, 32, 3), np.uint8)).save(folder / "images" / f"{number}.png")
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet", num_classes=10, zero_init_last=False).state_dict(), folder / "model.pt")
    return toy_options(folder)


def toy_options(folder: Path) -> list[str]:
    model = f"test_resnet@{folder / 'model.pt'}:size=32"
    return ["--model.surrogate", model, "--data.root", str(folder / "images"), "--trainer.accelerator", "cpu"]
