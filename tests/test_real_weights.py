"""These download ResNet-18 and ResNet-50."""

import pytest
import timm
import torch
from skimage.metrics import structural_similarity

from lit_adv.data.images import PHOTOS
from lit_adv.models.loading import load_classifier
from tests.support import NIPS, load, results, samples

pytestmark = pytest.mark.usefixtures("hub")


def test_plain_timm_and_scikit_image_give_the_reported_figures(cli, tmp_path):
    cli("test --model TRAP --model.steps 12 --model.surrogate resnet18 --data.size 299 --out run".split())
    found, rows = results(tmp_path / "run"), samples(tmp_path / "run")
    clean, images = (
        torch.stack([load(folder / row["file"]) for row in rows]) for folder in (PHOTOS, tmp_path / "run/images")
    )
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    before, after = (
        model((torch.nn.functional.interpolate(x, 224, mode="bilinear", antialias=True) - mean) / std).argmax(1)
        for x in (clean, images)
    )
    scores = found["models"]["resnet18"]
    assert scores["weights"] == "timm/resnet18.a1_in1k"
    assert scores["accuracy"] == int((after == before).sum()) / 4 <= 0.5
    options = {"channel_axis": 0, "data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}
    ssim = sum(structural_similarity(*pair, **options) for pair in zip(clean.numpy(), images.numpy(), strict=True)) / 4
    assert found["quality"]["ssim"] == pytest.approx(ssim, abs=1e-3)


def test_the_same_weights_under_two_names_are_white_box(cli, tmp_path):
    cli("test --model FGSM --data.limit 1 --eval.targets [hf:microsoft/resnet-50,resnet18] --out run".split())
    assert [model["white_box"] for model in results(tmp_path / "run")["models"].values()] == [True, True, False]


def test_inception_has_its_own_statistics():
    model = load_classifier(timm.create_model("inception_v3.tv_in1k"))
    assert (model.size, model.preprocessing.mean, model.preprocessing.std) == (299, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


@pytest.mark.skipif(not NIPS.exists(), reason="needs the NIPS 2017 images")
def test_nips_labels_are_read_rightly_and_a_wrong_base_is_caught(cli, tmp_path):
    command = [
        *"test --model FGSM --model.surrogate resnet18 --data.limit 16 --out run --data.root".split(),
        NIPS,
    ]
    assert "--data.label_base 1" in cli(command, "--data.label_base", 0, status=2).err
    cli(command)
    assert results(tmp_path / "run")["models"]["resnet18"]["clean_accuracy"] > 0.6
