"""What `lit-adv test --model MIFGSM` does, written around torchattacks: `peer_script CLASS_FOLDERS OUT`."""

import sys
from pathlib import Path

import timm
import torch
import torchattacks
from kornia.metrics import ssim
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter
from torchvision import datasets, transforms
from torchvision.utils import save_image
from transformers import AutoModelForImageClassification

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def from_timm(name: str) -> nn.Module:
    network = timm.create_model(name, pretrained=True)
    config = timm.data.resolve_data_config(model=network)
    resize = transforms.Resize(config["input_size"][1:])
    return nn.Sequential(resize, transforms.Normalize(config["mean"], config["std"]), network)


class FromHub(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
        self.normalise = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.normalise(images)).logits


def main(root: str, out: Path) -> None:
    models = {name: from_timm(name) for name in ("resnet50.a1_in1k", "inception_v3.tv_in1k", "resnet18.a1_in1k")}
    models = {name: model.to(DEVICE).eval() for name, model in (models | {"hub": FromHub()}).items()}
    attack = torchattacks.MIFGSM(models["resnet50.a1_in1k"], eps=16 / 255, alpha=1.6 / 255, steps=10)
    resize = transforms.Resize(224, transforms.InterpolationMode.BICUBIC)
    data = datasets.ImageFolder(root, transforms.Compose([resize, transforms.ToTensor()]))
    classes = torch.tensor([int(name) for name in data.classes])
    board, right, fooled, done = SummaryWriter(out), dict.fromkeys(models, 0), dict.fromkeys(models, 0), 0
    for images, folders in DataLoader(data, batch_size=16):
        images, labels = images.to(DEVICE), classes[folders].to(DEVICE)
        adversarial = (attack(images, labels) * 255).round() / 255
        with torch.no_grad():
            board.add_scalar("ssim", ssim(adversarial, images, 11, padding="valid").mean(), done)
            for name, model in models.items():
                before, after = (model(each).argmax(1) == labels for each in (images, adversarial))
                right[name] += int(before.sum())
                fooled[name] += int((before & ~after).sum())
        for image in adversarial:
            save_image(image, out / f"{(done := done + 1)}.png")
    board.close()
    print({name: round(fooled[name] / right[name], 3) for name in models})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
