import shutil

import pytest
import timm
import torch
from scipy import linalg
from torch import nn

from lit_adv.evaluation import perceptual
from tests.support import contents, load, results, samples


class Distance(nn.Module):
    """Stands in for VGG, which takes seconds to make."""

    def forward(self, first, second, normalize):
        return (first - second).abs().mean((1, 2, 3), keepdim=True)


@pytest.fixture
def small_backbones(monkeypatch):
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=0).eval()
    network.pretrained_cfg["input_size"] = (3, 40, 40)
    monkeypatch.setattr(perceptual, "_pretrained", lambda name: network)
    monkeypatch.setattr(perceptual, "_lpips_network", lambda name: Distance())


@pytest.mark.parametrize(("images", "features"), [(50, 6), (5, 40)])
def test_fid_is_the_frechet_distance(images, features):
    pairs = torch.randn(images, 2, features, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    first, second = (pairs[:, side].numpy() - pairs[:, side].numpy().mean(0) for side in (0, 1))
    spread = ((first**2).sum() + (second**2).sum() - 2 * linalg.svdvals(first @ second.T).sum()) / (images - 1)
    expected = float(pairs.diff(dim=1).mean(0).square().sum()) + spread
    assert perceptual.fid(pairs) == pytest.approx(expected, rel=1e-5)
    assert perceptual.fid(pairs[:1]) is None


def test_lpips_runs_on_the_features_of_timms_vgg(monkeypatch):
    torch.manual_seed(0)
    with torch.device("meta"):
        vgg = timm.create_model("vgg16", num_classes=0)
    for parameter in vgg.features.to_empty(device="cpu").parameters():
        nn.init.normal_(parameter, std=0.03)
    monkeypatch.setattr(perceptual, "_pretrained", lambda name: vgg)
    images = torch.rand(1, 3, 16, 16)
    assert torch.allclose(perceptual._lpips_network("vgg16").net(images)[-1], vgg.features[:30](images))


def test_the_figures_do_not_depend_on_batches_or_resuming(cli, world, tmp_path, small_backbones):
    on = ["--eval.perceptual", "true"]
    assert "with vgg16.tv_in1k" in cli(world.command("whole", *on, attack="FGSM")).out
    cli(world.command("later", "--data.limit", 7, attack="FGSM"))
    assert "lpips" not in samples(tmp_path / "later")[0]
    cli(world.command("later", *on, "--data.batch_size", 5, attack="FGSM"))
    images = contents(tmp_path / "later/images")
    shutil.rmtree(tmp_path / "later/features/bee")
    assert "Reusing 12 of 12" in cli(world.command("later", *on, attack="FGSM")).err
    whole, later = (results(tmp_path / name)["quality"] for name in ("whole", "later"))
    assert later == pytest.approx(whole, rel=1e-3) and whole["fid"] > 0
    assert contents(tmp_path / "later/images") == images
    saved = torch.stack([load(tmp_path / "whole/images" / f"{row['id']}.png") for row in samples(tmp_path / "whole")])
    assert whole["lpips"] == pytest.approx(float((saved - world.images).abs().mean()), rel=1e-5)
    printed = cli("report", "whole", "--metric", "lpips").out
    assert f"{whole['lpips']:.3f}" in printed and "FID is measured with inception_v3.tv_in1k" in printed


def test_grey_images_are_measured_and_tiny_ones_refused(small_backbones):
    images = torch.rand(9, 1, 16, 20)
    distances, features = perceptual.Perceptual.load(images).measure(images, images)
    assert distances == [0] * 9 and features.shape[:2] == (9, 2)
    with pytest.raises(ValueError, match="at least 16 px"):
        perceptual.Perceptual.load(images[:, :, :15])
