import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
import timm
import torch
from hypothesis import settings

from lit_adv import InputError
from lit_adv.cli.main import main
from lit_adv.models.loading import load_classifier
from tests.support import pictures, save

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@dataclass
class World:
    """Twelve images in four class folders, and two checkpoints; the first gets every image right."""

    root: Path
    surrogate: str
    target: str
    images: torch.Tensor
    labels: torch.Tensor

    def command(self, out, *options, attack="MIFGSM"):
        fixed = ["--model.surrogate", self.surrogate, "--data.root", self.root, "--trainer.accelerator", "cpu"]
        return [str(word) for word in ("test", "--model", attack, *fixed, "--out", out, *options)]


def fitted_checkpoint(path, images, labels, seed):
    torch.manual_seed(seed)
    network = timm.create_model("test_resnet", num_classes=4, zero_init_last=False)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(25):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(2 * images - 1), labels).backward()
        optimiser.step()
    torch.optim.swa_utils.update_bn([2 * images - 1], network)
    torch.save(network.state_dict(), path)
    return f"test_resnet@{path}:size=32:mean=0.5:std=0.5"


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    images, labels = pictures(12, 32), torch.arange(12) // 3
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        save(image, folder / "data" / ["ant", "bee", "cat", "dog"][label] / f"{index:02}.png")
    models = [fitted_checkpoint(folder / f"{name}.pt", images, labels, seed) for seed, name in enumerate("ab")]
    return World(folder / "data", *models, images, labels)


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs `lit-adv` in this process."""
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)

    def run(*arguments, status=0):
        words = [str(word) for each in arguments for word in (each if isinstance(each, list) else [each])]
        try:
            main(words)
            code = 0
        except SystemExit as stop:
            code = stop.code
        finished = Finished(code, *capsys.readouterr())
        assert finished.status == status, finished.err
        return finished

    yield run
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture(scope="session")
def hub():
    """Skips a test that needs real weights where they do not download, except in CI."""
    try:
        load_classifier("resnet18.a1_in1k")
    except InputError:
        if os.environ.get("CI"):
            raise
        pytest.skip("the weights do not download")
